// What the extension borrows from OHIF's bundle, which exports nothing to the page.
// The module numbers and short names are those of the build inside MONAI Label 0.8.5, which petac pins.
let bundled;
window.webpackChunk.push([['petac'], {}, require => (bundled = require)]);

export const React = bundled(86326);
export const h = React.createElement;
export const {
  $n: Button,
  aU: PanelSection,
  Ap: Slider,
  FK: ScrollArea,
  l6: Select,
  bq: SelectTrigger,
  yv: SelectValue,
  gC: SelectContent,
  eb: SelectItem,
} = bundled(35570);

/** OHIF's services, its managers, `cornerstone` and `cornerstoneTools`. The extension fills this in. */
export const ohif = {};
