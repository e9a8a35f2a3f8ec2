"""Slicer's stock MONAI Label module and our companion, on real MRML nodes. This runs in slicer-core's Python.

The stock module's own code handles each button. Qt is replaced by mocks, and the application's file dialogs by the
storage nodes behind them. Each line of input is a call of a `Desk` method, and its answer is a line of JSON.
"""

import hashlib
import json
import os
import sys
import traceback
import urllib.request
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import slicer
import vtk

URL, FOLDER, STOCK, COMPANION = sys.argv[1:]
scene = slicer.mrmlScene = slicer.vtkMRMLScene()
segmentations, volumes = slicer.vtkSlicerSegmentationsModuleLogic(), slicer.vtkSlicerVolumesLogic()
segmentations.SetMRMLScene(scene)
volumes.SetMRMLScene(scene)
settings, errors = {}, []


def storage_for(node, path):
    is_segmentation = node.IsA("vtkMRMLSegmentationNode")
    storage = slicer.vtkMRMLSegmentationStorageNode() if is_segmentation else slicer.vtkMRMLVolumeArchetypeStorageNode()
    storage.SetFileName(str(path))
    return storage


def load(path, name="volume", className="vtkMRMLScalarVolumeNode"):
    node = scene.AddNewNodeByClass(className, name or "volume")
    assert storage_for(node, path).ReadData(node)
    node.CreateDefaultDisplayNodes()
    return node


def download(nodeNames, fileNames, uris, checksums):
    """As Sample Data does it: with no token, and from its cache if that has a file of this name."""
    path = Path(FOLDER, fileNames)
    if not path.exists():
        urllib.request.urlretrieve(uris, path)
    assert checksums == f"SHA256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
    return [load(path, nodeNames)]


class Base:
    def __init__(self, *arguments):
        self.layout = MagicMock()

    def setup(self):
        pass


bases = [f"ScriptedLoadableModule{part}" for part in ("", "Widget", "Logic", "Test")]
sys.modules |= {
    **{name: MagicMock() for name in ("ctk", "vtkSegmentationCore")},
    "qt": MagicMock(QDialog=Base),
    "SampleData": MagicMock(**{"SampleDataLogic.return_value.downloadFromURL": download}),
    "SimpleITK": SimpleNamespace(ReadImage=str),
    "sitkUtils": SimpleNamespace(PushVolumeToSlicer=load),
    "slicer.i18n": SimpleNamespace(tr=str, translate=max),
    "slicer.ScriptedLoadableModule": SimpleNamespace(**dict.fromkeys(bases, Base)),
}
slicer.app = MagicMock()
slicer.modules = MagicMock(**{"segmentations.logic.return_value": segmentations, "volumes.logic.return_value": volumes})
vars(slicer.util).update(
    settingsValue=lambda key, default, **_: settings.get(key.partition("/")[2], default),
    saveNode=lambda node, path: storage_for(node, path).WriteData(node),
    errorDisplay=lambda text, detailedText="": errors.append(text + detailedText),
    warningDisplay=errors.append,
    **{name: MagicMock() for name in ("confirmOkCancelDisplay", "infoDisplay", "createProgressDialog", "WaitCursor")},
)
sys.path += [STOCK, COMPANION]
sys.dont_write_bytecode = True

import MONAILabel  # noqa: E402
import PetacResults  # noqa: E402


class Stock(MONAILabel.MONAILabelWidget):
    """Without the methods that only draw the panel, or serve tools that petac does not offer."""

    updateGUIFromParameterNode = saveServerUrl = invalidateConfigTable = MagicMock()
    createScribblesROINode = createSam2ROINode = onResetScribbles = resetSam2ROI = MagicMock()


class Desk:
    def start(self, login=None, **changed_settings):
        scene.Clear(0)
        settings.clear()
        settings.update(changed_settings)
        self.stock = stock = Stock()
        stock.ui, stock.tmpdir = MagicMock(), FOLDER
        stock.logic = self.logic = getattr(self, "logic", None) or MONAILabel.MONAILabelLogic(FOLDER, URL)
        stock.logic.username, stock.logic.password = login or (None, None)
        stock.ui.serverComboBox.currentText = URL
        stock.file_ext = settings.get("fileExtension", stock.file_ext)
        stock.fetchInfo()
        slicer.util.getModuleWidget = lambda name: stock

    def next_sample(self, strategy, **options):
        self.stock.ui.strategyBox.currentText = strategy
        self.stock.info["strategies"][strategy]["config"].update(options)
        self.stock.onNextSampleButton()
        return self.stock.current_sample["id"]

    def open_file(self, path, name):
        self.stock._volumeNode = load(path, name)
        self.stock.initSample({"id": name, "session": True}, autosegment=False)

    def infer(self, model, **options):
        self.stock.ui.segmentationModelSelector.currentText = model
        self.stock.info["models"][model]["config"].update(options)
        self.stock.onClickSegmentation()

    def submit(self):
        self.stock.onSaveLabel()

    def train(self, model, **options):
        self.stock.ui.trainerBox.currentText = model
        self.stock.info["trainers"][model]["config"].update(options)
        self.stock.onTraining()

    def training_percent(self):
        self.stock.ui.trainingProgressBar.value, self.stock.timer = 0, MagicMock()
        self.stock.updateAccuracyBar = MagicMock()
        self.stock.monitorTraining()
        return self.stock.ui.trainingProgressBar.setValue.call_args.args[0]

    def stop_training(self):
        self.stock.onStopTraining()

    def delete_segment(self, name):
        self.stock._segmentNode.GetSegmentation().RemoveSegment(name)

    def move_segment(self, name, position):
        self.stock._segmentNode.GetSegmentation().SetSegmentIndex(name, position)

    def paint(self, name, points_lps_mm):
        node, volume = self.stock._segmentNode, self.stock._volumeNode
        mask = slicer.util.arrayFromSegmentBinaryLabelmap(node, name, volume).copy()
        indices = np.rint(np.c_[points_lps_mm, np.ones(len(points_lps_mm))] @ np.linalg.inv(affine_of(volume)).T)
        mask[tuple(indices[:, 2::-1].astype(int).T)] = 1
        slicer.util.updateSegmentBinaryLabelmapFromArray(mask, node, name, volume)

    def segment(self, name):
        volume = self.stock._volumeNode
        return dump(slicer.util.arrayFromSegmentBinaryLabelmap(self.stock._segmentNode, name, volume), volume)

    def volume(self, name=None):
        node = scene.GetFirstNodeByName(name) if name else self.stock._volumeNode
        return dump(slicer.util.arrayFromVolume(node), node)

    def companion(self, from_edits):
        widget = PetacResults.PetacResultsWidget()
        widget.setup()
        widget.run(from_edits)
        names = [node.GetName() for node in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")]
        return widget.status.setText.call_args.args[0], names


def affine_of(volume):
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return np.diag([-1, -1, 1, 1]) @ slicer.util.arrayFromVTKMatrix(matrix)


def dump(array, volume):
    np.savez(Path(FOLDER, "dump.npz"), values=array.T, affine=affine_of(volume))
    return str(Path(FOLDER, "dump.npz"))


answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # the stock module prints
desk = Desk()
for line in sys.stdin:
    method, arguments, options = json.loads(line)
    errors.clear()
    try:
        answer = getattr(desk, method)(*arguments, **options)
    except Exception:
        answer, errors[:] = None, [*errors, traceback.format_exc()]
    print(json.dumps([answer, errors]), file=answers, flush=True)
