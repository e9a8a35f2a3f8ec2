"""A Slicer module that shows petac's corrected CT or mu-map beside the case that is open in the MONAI Label module."""

import qt
import slicer
from PetacResultsLib.logic import Refused, fitting_model, load_results
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleWidget


class PetacResults(ScriptedLoadableModule):
    def __init__(self, parent):
        super().__init__(parent)
        parent.title = "petac Results"
        parent.categories = ["Active Learning"]
        parent.dependencies = ["MONAILabel"]
        parent.helpText = "Open a case and choose a model in the MONAI Label module, then load its results here."


class PetacResultsWidget(ScriptedLoadableModuleWidget):
    def setup(self):
        super().setup()
        for text, from_edits in (("Load results", False), ("Run again from my edits", True)):
            button = qt.QPushButton(text)
            button.connect("clicked(bool)", lambda _checked, from_edits=from_edits: self.run(from_edits))
            self.layout.addWidget(button)
        self.status = qt.QLabel()
        self.status.setTextFormat(qt.Qt.PlainText)
        self.status.setWordWrap(True)
        self.layout.addWidget(self.status)
        self.layout.addStretch(1)

    def run(self, from_edits):
        stock = slicer.util.getModuleWidget("MONAILabel")
        if not stock.current_sample:
            self.status.setText("Open a case in the MONAI Label module first.")
            return
        model = fitting_model(stock.models, stock.ui.segmentationModelSelector.currentText, stock.current_sample)
        try:
            with slicer.util.WaitCursor():
                loaded = load_results(
                    stock.logic._client(),
                    model,
                    stock.current_sample["id"],
                    stock._volumeNode,
                    stock._segmentNode if from_edits else None,
                    stock.getSessionId(),
                    stock.getParamsFromConfig("infer", model),
                )
        except Refused as error:
            self.status.setText(str(error))
            return
        self.status.setText(loaded.status)
        show_side_by_side(stock._volumeNode, loaded.nodes.get("ct") or loaded.nodes["mu"])


def show_side_by_side(left, right):
    layouts = slicer.app.layoutManager()
    layouts.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutSideBySideView)
    for view, volume in (("Red", left), ("Yellow", right)):
        logic = layouts.sliceWidget(view).sliceLogic()
        logic.GetSliceNode().SetOrientationToAxial()
        logic.GetSliceCompositeNode().SetBackgroundVolumeID(volume.GetID())
        logic.GetSliceCompositeNode().SetLinkedControl(True)
        logic.GetSliceCompositeNode().SetHotLinkedControl(True)
        logic.FitSliceToAll()
