// The label that the user edits: one byte a voxel, in the order of the displayed slices, rows and columns.
import { randomId } from './api.js';
import { ohif } from './ohif.js';
import { SOURCE } from './viewports.js';

const TYPE = 'Labelmap';
const modifiedEvent = () => ohif.cornerstoneTools.Enums.Events.SEGMENTATION_DATA_MODIFIED;

export const CLASSES = {
  metal: { title: 'Metal', colour: [255, 70, 70] },
  soft_tissue: { title: 'Soft tissue', colour: [70, 190, 120] },
  bone: { title: 'Bone', colour: [255, 214, 90] },
};

export class Mask {
  #id;
  #slices;
  #onModified;

  /** `classes` lists `{name, value}`. A segment's index is its stored value, so nothing is renumbered. */
  static async create(displaySet, classes, onEdit) {
    const service = ohif.segmentationService;
    const id = randomId(); // Cornerstone remembers an id's style, and would not draw it afresh for the next case
    const segments = Object.fromEntries(classes.map(({ name, value }) => [value, { label: CLASSES[name].title }]));
    await service.createLabelmapForDisplaySet(displaySet, { segmentationId: id, label: 'Label', segments });
    await service.addSegmentationRepresentation(SOURCE, { segmentationId: id, type: TYPE });
    for (const { name, value } of classes) service.setSegmentColor(SOURCE, id, value, [...CLASSES[name].colour, 255]);
    service.setStyle({ type: TYPE }, { fillAlpha: 0.25, outlineWidth: 2 });
    return new Mask(id, onEdit);
  }

  constructor(id, onEdit) {
    this.#id = id;
    const { cache } = ohif.cornerstone;
    const { imageIds } = ohif.segmentationService.getSegmentation(this.#id).representationData[TYPE];
    // A full cache drops any image that lacks this key, and a label's slice cannot be fetched again.
    for (const imageId of imageIds) cache._imageCache.get(imageId).sharedCacheKey = this.#id;
    this.#slices = imageIds.map(imageId => cache.getImage(imageId).voxelManager.getScalarData());
    // Cornerstone also raises this event when it merely redraws. Only a stroke names the slices that it changed.
    this.#onModified = ({ detail }) => detail.modifiedSlicesToUse && onEdit();
    ohif.cornerstone.eventTarget.addEventListener(modifiedEvent(), this.#onModified);
  }

  close() {
    ohif.cornerstone.eventTarget.removeEventListener(modifiedEvent(), this.#onModified);
  }

  /** The voxels as they are now. A Blob is a copy, so later strokes do not change it. */
  read() {
    return new Blob(this.#slices);
  }

  write(voxels) {
    const size = this.#slices[0].length;
    if (voxels.length !== size * this.#slices.length) throw new Error('The label does not fit the displayed image.');
    this.#slices.forEach((slice, index) => slice.set(voxels.subarray(index * size, (index + 1) * size)));
    ohif.cornerstoneTools.segmentation.triggerSegmentationEvents.triggerSegmentationDataModified(this.#id);
  }

  /** The slice with the most labelled voxels, or the middle one if there are none. */
  fullestSlice() {
    const counts = this.#slices.map(slice => slice.reduce((count, value) => count + (value > 0), 0));
    const most = Math.max(...counts);
    return most ? counts.indexOf(most) : counts.length >> 1;
  }

  paintWith(value) {
    ohif.segmentationService.setActiveSegment(this.#id, value);
  }

  setVisible(value, visible) {
    ohif.segmentationService.setSegmentVisibility(SOURCE, this.#id, value, visible, TYPE);
  }
}
