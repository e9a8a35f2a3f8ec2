"""Run STIR's programs for the benchmarks beside this file.

micromamba create -p stir -c conda-forge 'stir=6.3.1=*cpu*'
"""

import argparse
import os
import resource
import subprocess
from pathlib import Path

_OSEM = """OSMAPOSLParameters :=
objective function type := PoissonLogLikelihoodWithLinearModelForMeanAndProjData
PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
input file := {prompts}
projector pair type := Matrix
Projector Pair Using Matrix Parameters :=
Matrix type := Ray Tracing
Ray tracing matrix parameters :=
End Ray tracing matrix parameters :=
End Projector Pair Using Matrix Parameters :=
Bin Normalisation type := from projdata
Bin Normalisation From ProjData :=
normalisation projdata filename := {factors}
End Bin Normalisation From ProjData :=
{additive}
use subset sensitivities := 1
End PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
initial estimate := {start}
output filename prefix := stir
number of subsets := {subsets}
number of subiterations := {steps}
save estimates at subiteration intervals := {steps}
End :=
"""


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stir", type=Path, help="the conda environment that holds STIR")
    return parser


class Stir:
    """STIR on one thread, working in one folder."""

    def __init__(self, prefix: Path, folder: Path) -> None:
        self.programs, self.folder = prefix.resolve() / "bin", folder
        config = next(prefix.resolve().glob("share/STIR-*/config"))
        self.environment = os.environ | {"STIR_CONFIG_DIR": str(config), "OMP_NUM_THREADS": "1"}

    def run(self, program: str, *words: str) -> float:
        """Returns the CPU seconds that it took."""
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run(
            [self.programs / program, *words], cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        if done.returncode:
            raise SystemExit(f"{program} failed:\n{done.stderr[-3000:]}")
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    def run_with(self, program: str, parameters: str) -> float:
        (self.folder / "run.par").write_text(parameters)
        return self.run(program, "run.par")

    def osem(
        self, prompts: str, factors: str, start: str, iterations: int, subsets: int, additive: str | None = None
    ) -> tuple[Path, float]:
        """The image, on the grid of `start`, and the CPU seconds."""
        steps, additive = iterations * subsets, f"additive sinogram := {additive}" if additive else ""
        text = _OSEM.format(
            prompts=prompts, factors=factors, additive=additive, start=start, subsets=subsets, steps=steps
        )
        return self.folder / f"stir_{steps}.hv", self.run_with("OSMAPOSL", text)
