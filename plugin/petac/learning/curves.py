"""Curves for TensorBoard, written without torch's wrapper and the seconds that it takes to import."""

import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


def add_points(run: Path, step: int, **scalars: float | None) -> None:
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items() if value is not None]
    event = Event(wall_time=time.time(), step=step, summary=Summary(value=values))
    with (run / "events.out.tfevents.petac").open("ab") as file:
        RecordWriter(file).write(event.SerializeToString())
