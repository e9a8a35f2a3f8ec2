// Draws a second series in colour over the result viewport, slice by slice.
// OHIF's own fusion needs volume viewports, which are slow without a GPU and cannot show a single slice.
import { ohif } from './ohif.js';
import { RESULT, viewport } from './viewports.js';

const ACTOR = 'petac-overlay';

/** Red, green and blue from 0 to 1, evenly spaced from no signal to the top of the scale. */
export const COLOURS = [
  [0, 0, 0],
  [0.1, 0.2, 0.8],
  [0.8, 0.2, 0.4],
  [1, 0.6, 0],
  [1, 1, 0.7],
];

export class Overlay {
  #layer = null;
  #opacity;

  constructor(opacity) {
    this.#opacity = opacity;
    viewport(RESULT).element.addEventListener(ohif.cornerstone.Enums.Events.STACK_NEW_IMAGE, () => this.#draw());
  }

  /** `layer` is `{imageIds, top}`, or null for none. */
  show(layer) {
    this.#layer = layer;
    return this.#draw();
  }

  close() {
    this.#layer = null;
  }

  setOpacity(opacity) {
    this.#opacity = opacity;
    viewport(RESULT).getActor(ACTOR)?.actor.getProperty().setOpacity(opacity);
    viewport(RESULT).render();
  }

  #wantedImageId() {
    return this.#layer?.imageIds[viewport(RESULT).getCurrentImageIdIndex()];
  }

  #erase() {
    if (viewport(RESULT).getActor(ACTOR)) viewport(RESULT).removeActors([ACTOR]);
    viewport(RESULT).render();
  }

  async #draw() {
    this.#erase(); // at once, so that no slice is ever seen under another's overlay
    const imageId = this.#wantedImageId();
    if (!imageId) return;
    const image = await ohif.cornerstone.imageLoader.loadAndCacheImage(imageId);
    if (imageId !== this.#wantedImageId()) return;
    this.#erase();
    viewport(RESULT).addImages([
      { imageId, actorUID: ACTOR, callback: ({ imageActor }) => this.#fill(imageActor, image) },
    ]);
    viewport(RESULT).render();
  }

  #fill(actor, image) {
    ohif.cornerstone.utilities.updateVTKImageDataWithCornerstoneImage(actor.getMapper().getInputData(), image);
    const { top } = this.#layer;
    const colours = ohif.cornerstone.utilities.createLinearRGBTransferFunction({ lower: 0, upper: top });
    colours.removeAllPoints();
    COLOURS.forEach((colour, index) => colours.addRGBPoint((top * index) / (COLOURS.length - 1), ...colour));
    const property = actor.getProperty();
    property.setRGBTransferFunction(0, colours);
    property.setUseLookupTableScalarRange(true);
    property.setOpacity(this.#opacity);
  }
}
