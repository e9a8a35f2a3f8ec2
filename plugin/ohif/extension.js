// What petac adds to OHIF: a panel, a layout and an upload dialog.
import { ohif } from './ohif.js';
import { Panel } from './panel/panel.js';
import { Upload } from './panel/upload.js';
import { captions, protocol } from './viewports.js';

export const extension = {
  id: 'petac',

  preRegistration({ servicesManager, extensionManager, commandsManager }) {
    const common = extensionManager.getModuleEntry('@ohif/extension-cornerstone.utilityModule.common');
    Object.assign(ohif, servicesManager.services, common.exports.getCornerstoneLibraries(), {
      extensionManager,
      commandsManager,
    });
    ohif.customizationService.setGlobalCustomization('dicomUploadComponent', { component: Upload });
    ohif.customizationService.setGlobalCustomization('cornerstoneOverlayTopLeft', { items: captions });
    // Two quick dabs of the brush must not rearrange the viewports.
    ohif.customizationService.setGlobalCustomization('cornerstoneViewportClickCommands', {});
  },

  getPanelModule: () => [
    { name: 'review', label: 'petac', iconLabel: 'petac', iconName: 'tab-segmentation', component: Panel },
  ],

  getHangingProtocolModule: () => [{ name: protocol.id, protocol }],
};
