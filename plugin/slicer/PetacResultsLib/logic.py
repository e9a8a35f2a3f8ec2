"""Bring a model's volumes into the scene. This runs in Slicer's own Python, where petac is not installed."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import slicer
import vtk

TITLES = {"ct": "corrected CT", "mu": "mu-map", "uncertainty": "uncertainty"}
SOURCES = {"model": "its own label", "submitted": "the submitted label", "request": "your edits"}
ROLE = "petac.result"
NOT_LABELS = ("background", "foreground_scribbles", "background_scribbles")


class Refused(Exception):
    """The server's own words."""


@dataclass
class Loaded:
    nodes: dict
    """By the names in TITLES."""
    summary: dict

    @property
    def status(self):
        made = f"Made by {self.summary['model_version']}, from {SOURCES[self.summary['label_source']]}."
        return "\n".join([made, *self.summary["warnings"]])


def fitting_model(models, chosen, sample):
    """The chosen model, unless it is for the other kind of case, as it is on a CT straight after Next Sample."""
    fitting = [name for name, model in models.items() if model["case_kind"] == sample.get("kind", "ct")]
    return chosen if chosen in fitting else fitting[0]


def load_results(client, model, case_id, original, segmentation=None, session_id=None, options=None):
    """Run the model, and load its volumes beside the original. Those from an earlier run are replaced.

    `client` is the MONAI Label module's. With a segmentation node, its segments stand in for the model's own mask.
    `options` are those of that module's Options panel.
    """
    with tempfile.TemporaryDirectory() as folder:
        mask = str(Path(folder) / "mask.nrrd") if segmentation else None
        params = {"label_info": _export_mask(segmentation, original, mask)} if segmentation else {}

        def fetch(name):
            try:
                asked = {**(options or {}), **params, "result": name, "result_extension": ".nrrd"}
                path, summary = client.infer(model, case_id, asked, mask, None, session_id)
            except Exception as error:
                raise Refused(_cause(error)) from error
            return Path(path), summary

        # The server runs the model once, and keeps the other volumes ready.
        first = fetch("mu")
        fetched = {name: first if name == "mu" else fetch(name) for name in TITLES if name in first[1]["volumes"]}
    try:
        if any(summary["result_id"] != first[1]["result_id"] for _, summary in fetched.values()):
            raise Refused("The model or the label changed meanwhile. Try again.")
        return Loaded({name: _load(path, name, original) for name, (path, _) in fetched.items()}, first[1])
    finally:
        for path, _ in fetched.values():
            path.unlink()


def _export_mask(segmentation_node, original, path):
    """As Submit does it: value n is the nth segment that is sent."""
    scene, segmentation = original.GetScene(), segmentation_node.GetSegmentation()
    sent, label_info = vtk.vtkStringArray(), []
    for segment_id in segmentation.GetSegmentIDs():
        name = segmentation.GetSegment(segment_id).GetName()
        if name not in NOT_LABELS:
            sent.InsertNextValue(segment_id)
            label_info.append({"name": name})
    labelmap, storage = scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode"), _storage(path)
    try:
        export = slicer.vtkSlicerSegmentationsModuleLogic.ExportSegmentsToLabelmapNode
        if not (label_info and export(segmentation_node, sent, labelmap, original) and storage.WriteData(labelmap)):
            raise Refused("The segmentation has no segment that can be sent.")
    finally:
        scene.RemoveNode(labelmap)
    return label_info


def _load(path, name, original):
    scene = original.GetScene()
    node = original.GetNodeReference(f"{ROLE}.{name}") or scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
    if not _storage(path).ReadData(node, True):
        raise Refused(f"Slicer could not read the {TITLES[name]}.")
    node.SetName(f"{original.GetName()} {TITLES[name]}")
    node.SetAndObserveTransformNodeID(original.GetTransformNodeID())
    original.SetNodeReferenceID(f"{ROLE}.{name}", node.GetID())
    node.CreateDefaultDisplayNodes()
    display, shown = node.GetDisplayNode(), original.GetDisplayNode()
    if name == "mu":
        display.AutoWindowLevelOff()
        display.SetWindowLevelMinMax(0, 0.2)  # 1/cm: bone is 0.17, and metal would hide everything else
    elif name == "ct" and shown:
        display.AutoWindowLevelOff()
        display.SetWindowLevel(shown.GetWindow(), shown.GetLevel())
    return node


def _storage(path):
    storage = slicer.vtkMRMLVolumeArchetypeStorageNode()
    storage.SetFileName(str(path))
    storage.SetSingleFile(True)
    return storage


def _cause(error):
    text = getattr(error, "msg", str(error))
    try:
        return json.loads(text.partition("Response: ")[2])["detail"]
    except ValueError:
        return text
