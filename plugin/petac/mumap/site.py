"""Examples from a site's own scans: a clinician's label, or a CT of the same head."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

from petac.ct.attenuation import USUAL_KVP, hu_to_mu
from petac.ct.mar import correct_ct
from petac.errors import InputError
from petac.imaging.ct import read_ct
from petac.imaging.hounsfield import AIR_HU
from petac.imaging.volume import Volume
from petac.learning.rehearsal import for_rehearsal
from petac.learning.similarity import dice
from petac.learning.task import Example, SiteCase
from petac.mumap.cranium import Head, prepare_head
from petac.mumap.fields import largest_part, positions_mm, sample
from petac.mumap.frame import GRID, PIXEL_MM, PLANE_MM, Frame, find_frame
from petac.mumap.loss import CLASS_EDGES_PER_CM
from petac.mumap.networks import AIR, BONE
from petac.mumap.predict import MumapResult, checked_labels, predict_mumap
from petac.mumap.scans import case_of, draw_setup
from petac.mumap.task import labelled
from petac.pet.read import read_sinogram

_LEAST_HEAD_DICE = 0.85
_BONE_SHARE = (0.02, 0.5)
_LEAST_PLANES, _LEAST_PLANES_TO_RESCAN = 16, 36
_CRANIUM_MM = 110.0
_LABEL_BLUR_MM = 2.0
_MU_BY_SURROUNDINGS = np.array([(0.087, -0.088, 0.022), (0.098, -0.1, 0.033), (0.089, 0.007, 0.054)], np.float32)
"""For each class: a constant, and the weights of the air and the bone around a voxel. Fitted to the training heads."""
_CRANIECTOMY_SHARE = 0.1
_HU_STEPS = np.arange(-1000, 3001, 50)


def site_examples(case: SiteCase, rng: np.random.Generator) -> Iterator[Example]:
    """The scan, and then for good: the scan moved a little, and its head in a simulated scan for rehearsal.

    A paired CT is preferred to a label, unless it is refused. Either must fit the outline that the scan shows.
    """
    if case.label is None and case.paired_ct is None:
        return
    sinogram = read_sinogram(case.source, rebinned=True)
    seen, frame = predict_mumap(sinogram), find_frame(sinogram)
    points = positions_mm((*GRID.shape, frame.planes), frame.affine)
    try:
        mu, known = _truth(case, seen, points)
    except InputError:
        if case.label is None or case.paired_ct is None:
            raise
        mu, known = _truth(replace(case, paired_ct=None), seen, points)

    def example(frame: Frame) -> Example:
        return {name: array[..., known] if array.ndim else array for name, array in labelled(frame, mu).items()}

    yield example(frame)
    head = _head_of(sample(mu, points)[..., known])
    while True:
        yield example(_moved(frame, rng))
        if head:
            yield for_rehearsal(_rescanned(head, rng))


def _truth(case: SiteCase, seen: MumapResult, points_mm: np.ndarray) -> tuple[Volume, np.ndarray]:
    """The map to learn, and the frame's planes that it covers."""
    if case.paired_ct is not None:
        scan, what = read_ct(case.paired_ct), "paired CT"
        kvp = scan.kvp or USUAL_KVP
        ct = scan.to_output(correct_ct(scan.hu, kvp=kvp).ct.values, AIR_HU)
        mu = register(ct.with_values(_patient_alone(hu_to_mu(ct.values, kvp))), seen.mu)
    else:
        assert case.label is not None
        mu, what = likely_mu(seen.labels.with_values(checked_labels(case.label, seen.labels))), "label"
    given = sample(mu, points_mm)
    known = _known_planes(given, _holds(mu, points_mm))
    if known.sum() < _LEAST_PLANES:
        raise InputError(f"the {what} covers too little of the PET")
    _check_plausible(given[..., known], sample(seen.mu, points_mm)[..., known], what)
    return mu, known


def likely_mu(classes: Volume) -> Volume:
    """The map that a label suggests. Heeding each voxel's neighbours halves its error, against one mu a class."""
    air, bone = (
        ndimage.gaussian_filter((classes.values == kind).astype(np.float32), _LABEL_BLUR_MM / classes.spacing_mm)
        for kind in (AIR, BONE)
    )
    own, by_air, by_bone = _MU_BY_SURROUNDINGS.T[:, classes.values]
    edges = np.array([0, *CLASS_EDGES_PER_CM, 1], np.float32)
    mu = own + by_air * air + by_bone * bone
    return classes.with_values(np.clip(mu, edges[classes.values], edges[classes.values + 1]))


def _known_planes(mu_per_cm: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """The longest run of planes in which no part of the head lies outside the map."""
    return largest_part(covered.any((0, 1)) & ~((mu_per_cm > CLASS_EDGES_PER_CM[0]) & ~covered).any((0, 1)))


def _moved(frame: Frame, rng: np.random.Generator) -> Frame:
    """The head then falls on other pixels, with other noise in each, so that it is less easily learnt by heart."""
    move = np.eye(4)
    move[:3, :3] = Rotation.from_euler("z", rng.normal(0, 5), degrees=True).as_matrix()
    move[:3, 3] = rng.uniform(-1, 1, 3) * (2 * PIXEL_MM, 2 * PIXEL_MM, PLANE_MM / 2)
    return replace(frame, to_patient=frame.to_patient @ move)


def _head_of(mu_per_cm: np.ndarray) -> Head | None:
    """For the simulator. None if the map shows too little of the skull."""
    if mu_per_cm.shape[2] < _LEAST_PLANES_TO_RESCAN:
        return None
    hu = np.interp(mu_per_cm, hu_to_mu(_HU_STEPS), _HU_STEPS)
    try:
        return prepare_head(Volume(hu, np.diag([PIXEL_MM, PIXEL_MM, PLANE_MM, 1])))
    except InputError:
        return None


def _rescanned(head: Head, rng: np.random.Generator) -> Example:
    setup = draw_setup(rng)
    case = case_of(head, None, setup, rng, craniectomy=rng.random() < _CRANIECTOMY_SHARE)
    return labelled(find_frame(setup.scan(case.activity, case.mu.values, rng)), case.mu)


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

    def slopes(pose: np.ndarray, *arguments: Volume | np.ndarray) -> np.ndarray:
        return optimize.approx_fprime(pose, misfit, 0.1, *arguments)

    # The two may share a frame of reference, or the CT may lie anywhere.
    poses = [np.zeros(6), np.r_[0, 0, 0, _middle_of_cranium(moving) - middle]]
    for sigma_mm in (8.0, 2.0):
        source, target = (
            v.with_values(ndimage.gaussian_filter(v.values, sigma_mm / v.spacing_mm)) for v in (moving, fixed)
        )
        arguments = source, sample(target, points)
        fits = [optimize.least_squares(misfit, pose, slopes, max_nfev=25, args=arguments) for pose in poses]
        poses = [min(fits, key=lambda fit: fit.cost).x]
    return Volume(moving.values, np.linalg.inv(to_moving(poses[0])) @ moving.affine)


def _patient_alone(mu_per_cm: np.ndarray) -> np.ndarray:
    """Without the couch and the head holder, which are thin."""
    patient = largest_part(ndimage.minimum_filter(mu_per_cm > CLASS_EDGES_PER_CM[0], 3))
    if not patient.any():
        raise InputError("the paired CT is empty")
    return mu_per_cm * ndimage.maximum_filter(patient, 7)


def _middle_of_cranium(mu: Volume) -> np.ndarray:
    points = mu.position_mm(np.argwhere(mu.values[::2, ::2, ::2] > CLASS_EDGES_PER_CM[0]) * 2)
    return points[points[:, 2] > points[:, 2].max() - _CRANIUM_MM].mean(0)


def _holds(volume: Volume, points_mm: np.ndarray) -> np.ndarray:
    index = volume.index_of(np.moveaxis(points_mm, 0, -1))
    return ((index > -1) & (index < volume.values.shape)).all(-1)


def _check_plausible(given: np.ndarray, seen: np.ndarray, what: str) -> None:
    """By the outline, which the scan itself shows. The model's bone is no judge: it may be what needs mending."""
    head, outline = given > CLASS_EDGES_PER_CM[0], seen > CLASS_EDGES_PER_CM[0]
    if (overlap := dice(head, outline)) < _LEAST_HEAD_DICE:
        raise InputError(f"the {what} does not match the PET: the two outlines overlap by a Dice of only {overlap:.2f}")
    if not _BONE_SHARE[0] < (share := np.mean(given[head] > CLASS_EDGES_PER_CM[1])) < _BONE_SHARE[1]:
        raise InputError(f"the {what} is not that of a head: {share:.0%} of it is bone")
