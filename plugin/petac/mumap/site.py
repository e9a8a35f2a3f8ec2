"""Examples from a site's own scans: a clinician's label, or a CT of the same head."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

from petac.ct.attenuation import USUAL_KVP, hu_to_mu
from petac.errors import InputError
from petac.imaging.ct import read_ct
from petac.imaging.volume import Volume
from petac.learning.task import Example, SiteCase
from petac.mumap.fields import positions_mm, sample
from petac.mumap.frame import GRID, find_frame
from petac.mumap.loss import CLASS_EDGES_PER_CM, CLASS_MU_PER_CM
from petac.mumap.networks import BONE
from petac.mumap.predict import checked_labels, predict_mumap
from petac.mumap.task import labelled
from petac.pet.read import read_sinogram

_LEAST_HEAD_DICE = 0.85
_BONE_SHARE = (0.02, 0.5)
_LEAST_PLANES = 16
_CRANIUM_MM = 110.0


def site_examples(case: SiteCase) -> Iterator[Example]:
    """A paired CT is preferred to a label. Either must fit the outline that the scan shows."""
    if case.label is None and case.paired_ct is None:
        return
    sinogram = read_sinogram(case.source, rebinned=True)
    seen, frame = predict_mumap(sinogram), find_frame(sinogram)
    points = positions_mm((*GRID.shape, frame.planes), frame.affine)
    known = np.ones(frame.planes, bool)
    if case.paired_ct is not None:
        scan = read_ct(case.paired_ct)
        ct = scan.volume()
        mu = register(ct.with_values(_patient_alone(hu_to_mu(ct.values, scan.kvp or USUAL_KVP))), seen.mu)
        example = dict(labelled(frame, mu))
        known = ~((example["mu"] > CLASS_EDGES_PER_CM[0]) & ~_holds(mu, points)).any((0, 1))
        known &= _holds(mu, points).any((0, 1))
    else:
        assert case.label is not None
        classes = checked_labels(case.label, seen.labels)
        shares = [sample(seen.labels.with_values(classes == value), points) for value in range(BONE + 1)]
        mu_per_cm = np.array(CLASS_MU_PER_CM, np.float16)[np.argmax(shares, axis=0)]
        example = {**labelled(frame, seen.mu), "mu": mu_per_cm, "labels_only": np.array(True)}
    what = "label" if case.paired_ct is None else "paired CT"
    runs, _ = ndimage.label(known)
    known &= runs == np.argmax(np.bincount(runs, known))
    if known.sum() < _LEAST_PLANES:
        raise InputError(f"the {what} covers too little of the PET")
    _check_plausible(example["mu"][..., known], sample(seen.mu, points)[..., known], what)
    yield {name: array[..., known] if array.ndim else array for name, array in example.items()}


def register(moving: Volume, fixed: Volume) -> Volume:
    """The same values, moved rigidly to where they best match `fixed`. Both are maps of a head."""
    near = ndimage.maximum_filter(fixed.values > CLASS_EDGES_PER_CM[0], 7)
    points = positions_mm(fixed.values.shape, fixed.affine)[:, near][:, :: max(near.sum() // 20_000, 1)]
    middle = _middle_of_cranium(fixed)

    def to_moving(pose: np.ndarray) -> np.ndarray:
        matrix = np.eye(4)
        matrix[:3, :3] = Rotation.from_rotvec(pose[:3], degrees=True).as_matrix()
        matrix[:3, 3] = middle + pose[3:] - matrix[:3, :3] @ middle
        return matrix

    def misfit(pose: np.ndarray, source: Volume, target: np.ndarray) -> np.ndarray:
        matrix = to_moving(pose)
        return sample(source, matrix[:3, :3] @ points + matrix[:3, 3:]) - target

    # The two may share a frame of reference, or the CT may lie anywhere.
    poses = [np.zeros(6), np.r_[0, 0, 0, _middle_of_cranium(moving) - middle]]
    for sigma_mm in (8.0, 2.0):
        source, target = (
            v.with_values(ndimage.gaussian_filter(v.values, sigma_mm / v.spacing_mm)) for v in (moving, fixed)
        )
        arguments = source, sample(target, points)

        def slopes(pose: np.ndarray, *arguments: Volume | np.ndarray) -> np.ndarray:
            return optimize.approx_fprime(pose, misfit, 0.1, *arguments)

        fits = [optimize.least_squares(misfit, pose, slopes, max_nfev=25, args=arguments) for pose in poses]
        poses = [min(fits, key=lambda fit: fit.cost).x]
    return Volume(moving.values, np.linalg.inv(to_moving(poses[0])) @ moving.affine)


def _patient_alone(mu_per_cm: np.ndarray) -> np.ndarray:
    """Without the couch and the head holder, which are thin."""
    parts, count = ndimage.label(ndimage.minimum_filter(mu_per_cm > CLASS_EDGES_PER_CM[0], 3))
    if not count:
        raise InputError("the paired CT is empty")
    return mu_per_cm * ndimage.maximum_filter(parts == 1 + np.argmax(np.bincount(parts.ravel())[1:]), 7)


def _middle_of_cranium(mu: Volume) -> np.ndarray:
    points = mu.position_mm(np.argwhere(mu.values[::2, ::2, ::2] > CLASS_EDGES_PER_CM[0]) * 2)
    return points[points[:, 2] > points[:, 2].max() - _CRANIUM_MM].mean(0)


def _holds(volume: Volume, points_mm: np.ndarray) -> np.ndarray:
    index = volume.index_of(np.moveaxis(points_mm, 0, -1))
    return ((index > -1) & (index < volume.values.shape)).all(-1)


def _check_plausible(given: np.ndarray, seen: np.ndarray, what: str) -> None:
    """By the outline, which the scan itself shows. The model's bone is no judge: it may be what needs mending."""
    head, outline = given > CLASS_EDGES_PER_CM[0], seen > CLASS_EDGES_PER_CM[0]
    if (dice := 2 * (head & outline).sum() / max(head.sum() + outline.sum(), 1)) < _LEAST_HEAD_DICE:
        raise InputError(f"the {what} does not match the PET: the two outlines overlap by a Dice of only {dice:.2f}")
    if not _BONE_SHARE[0] < (share := np.mean(given[head] > CLASS_EDGES_PER_CM[1])) < _BONE_SHARE[1]:
        raise InputError(f"the {what} is not that of a head: {share:.0%} of it is bone")
