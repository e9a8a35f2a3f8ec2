"""What a request's `params` may say. Viewers add keys of their own, which are ignored."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from petac.server.labels import FINAL, check_tag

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
    idx: int = 0


class LabelOptions(Options):
    label_info: list[Segment] = []
    """Value n is the nth segment. Slicer's `idx` is not used: it also counts segments that were not sent."""

    @field_validator("label_info")
    @classmethod
    def _refuse_other_orders(cls, segments: list[Segment]) -> list[Segment]:
        if sorted(segments, key=lambda segment: segment.idx) != segments:
            raise ValueError("value n is the nth segment, so list the segments in the order of their idx")
        return segments

    @property
    def names(self) -> list[str]:
        return [segment.name for segment in self.label_info]


class SavingOptions(Options):
    save_label: bool = False
    label_tag: str | None = None

    @field_validator("label_tag")
    @classmethod
    def _refuse_final(cls, tag: str | None) -> str | None:
        if tag == FINAL:
            raise ValueError("a model's label is not the truth until somebody submits it: choose another tag")
        return tag and check_tag(tag)


Images = Literal["all", "labeled", "unlabeled"]


class BatchOptions(SavingOptions):
    save_label: bool = True
    images: Images | list[str] | None = None
    max_batch_size: int = Field(default=0, ge=0)


class InferOptions(LabelOptions, SavingOptions):
    result: Literal["label", "ct", "mu", "uncertainty"] = "label"
    result_extension: Literal[".nii.gz", ".nii", ".nrrd"] = ".nii.gz"
    result_compress: bool = True
    result_dtype: str | None = None
    use_submitted_label: bool = True
    material: str | None = Field(default=None, max_length=64)
    progress_id: str | None = Field(default=None, max_length=256)


class CaseInfo(Options):
    model_config = ConfigDict(extra="forbid")

    patient: str | None = Field(default=None, max_length=256)
    paired_ct: str | None = None


class UploadOptions(CaseInfo):
    model_config = ConfigDict(extra="ignore")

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
    max_epochs: int | None = Field(default=None, gt=0, le=10**5)
    """MONAI Label's budget. An epoch is a hundredth of the default time, as it is in the viewers' progress bars."""

    @model_validator(mode="after")
    def _count_epochs(self) -> Self:
        if self.max_epochs and "minutes" not in self.model_fields_set:
            self.minutes = self.minutes * self.max_epochs / 100
        return self
