"""OHIF, the DICOMweb that feeds it, and the PACS."""
