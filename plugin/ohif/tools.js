// The toolbar. Each viewport has a tool group of its own name, and only the source's can paint.
import { ohif } from './ohif.js';
import { RESULT, SOURCE } from './viewports.js';

const TOOLS = [
  { id: 'WindowLevel', label: 'Window', icon: 'tool-window-level', key: 'w' },
  { id: 'Pan', label: 'Pan', icon: 'tool-move', key: 'p' },
  { id: 'Zoom', label: 'Zoom', icon: 'tool-zoom', key: 'z' },
  { id: 'DragProbe', label: 'Probe', icon: 'tool-probe', key: 'v' },
  { id: 'CircularBrush', label: 'Brush', icon: 'icon-tool-brush', key: 'b' },
  { id: 'CircularEraser', label: 'Eraser', icon: 'icon-tool-eraser', key: 'e' },
];

export const hotkeys = [
  ...TOOLS.map(({ id, label, key }) => ({
    commandName: 'setToolActiveToolbar',
    commandOptions: { toolName: id },
    label,
    keys: [key],
  })),
  { commandName: 'nextImage', label: 'Next Image', keys: ['down'] },
  { commandName: 'previousImage', label: 'Previous Image', keys: ['up'] },
  { commandName: 'fitViewportToWindow', label: 'Zoom to Fit', keys: ['='] },
].map(hotkey => ({ ...hotkey, isEditable: true }));

export function addTools() {
  const { Primary, Auxiliary, Secondary, Wheel } = ohif.cornerstoneTools.Enums.MouseBindings;
  const active = Object.entries({ WindowLevel: Primary, Pan: Auxiliary, Zoom: Secondary, StackScroll: Wheel }).map(
    ([toolName, mouseButton]) => ({ toolName, bindings: [{ mouseButton }] })
  );
  const probe = { toolName: 'DragProbe' };
  const brushes = Object.entries({ CircularBrush: 'FILL_INSIDE_CIRCLE', CircularEraser: 'ERASE_INSIDE_CIRCLE' }).map(
    ([toolName, activeStrategy]) => ({ toolName, parentTool: 'Brush', configuration: { activeStrategy } })
  );
  ohif.toolGroupService.createToolGroupAndAddTools(SOURCE, { active, passive: [probe, ...brushes] });
  ohif.toolGroupService.createToolGroupAndAddTools(RESULT, { active, passive: [probe] });

  const evaluate = { name: 'evaluate.cornerstoneTool', viewportId: SOURCE };
  ohif.toolbarService.addButtons(
    TOOLS.map(({ id, label, icon }) => ({
      id,
      uiType: 'ohif.radioGroup',
      props: { label, icon, evaluate, commands: 'setToolActiveToolbar' },
    }))
  );
  ohif.toolbarService.createButtonSection(
    'primary',
    TOOLS.map(({ id }) => id)
  );
}

export function setBrushRadius(radiusMm) {
  ohif.cornerstoneTools.utilities.segmentation.setBrushSizeForToolGroup(SOURCE, radiusMm);
}
