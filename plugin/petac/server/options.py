"""What a request's `params` may say. Viewers add keys of their own, which are ignored."""

from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

_PATH_KEYS = ("image", "image_path", "label", "file", "session", "result_file_path", "bundle_path", "output_dir")


class Options(BaseModel):
    client_id: str | None = Field(default=None, max_length=256)

    @model_validator(mode="before")
    @classmethod
    def _refuse_paths(cls, given: Any) -> Any:
        """MONAI Label would take these for paths on the server. A script that sets one must learn that it failed."""
        if isinstance(given, dict) and (keys := [key for key in _PATH_KEYS if key in given]):
            raise ValueError(f"{keys[0]!r} is refused: a request cannot name a path on the server")
        return given


class Segment(BaseModel):
    name: str


class LabelOptions(Options):
    label_info: list[Segment] = []
    """Value n is the nth segment. Slicer's `idx` is not used: it also counts segments that were not sent."""

    @property
    def names(self) -> list[str]:
        return [segment.name for segment in self.label_info]


class InferOptions(LabelOptions):
    result: Literal["label", "ct", "mu", "uncertainty"] = "label"
    result_extension: Literal[".nii.gz", ".nii", ".nrrd"] = ".nii.gz"
    result_compress: bool = True
    result_dtype: str | None = None
    use_submitted_label: bool = True
    material: str | None = Field(default=None, max_length=64)
    progress_id: str | None = Field(default=None, max_length=256)


class CaseOptions(Options):
    patient: str | None = Field(default=None, max_length=256)
    paired_ct: str | None = None
    series: str | None = None


class SampleOptions(Options):
    kind: Literal["any", "ct", "sinogram"] = "any"
    show: Literal["original", "corrected"] = "original"
    case: str | None = None


class TrainOptions(Options):
    minutes: float = Field(default=10.0, gt=0, le=7 * 24 * 60)
    steps: int | None = Field(default=None, ge=0, le=10**8)
    seed: int = Field(default=0, ge=0, lt=2**32)
    multi_gpu: bool = False
