// The one way to open a case.
import { ohif } from './ohif.js';
import { closeReview, openReview } from './review.js';
import { addTools, hotkeys } from './tools.js';
import { protocol } from './viewports.js';

const STACK = '@ohif/extension-default.sopClassHandlerModule.stack';

const layoutTemplate = () => ({
  id: '@ohif/extension-default.layoutTemplateModule.viewerLayout',
  props: {
    // No study browser: only the open case's own images can reach a viewport.
    rightPanels: ['petac.panelModule.review'],
    viewports: [{ namespace: '@ohif/extension-cornerstone.viewportModule.cornerstone', displaySetsToDisplay: [STACK] }],
  },
});

export const mode = {
  id: 'petac',
  routeName: 'review',
  displayName: 'Review',
  isValidMode: () => ({ valid: true }),
  extensions: {},
  sopClassHandlers: [STACK],
  hangingProtocol: protocol.id,
  hotkeys: { name: 'petac-hotkeys', hotkeys },
  routes: [{ path: 'review', layoutTemplate }],

  onModeEnter() {
    addTools();
    openReview(new URLSearchParams(location.search).get('StudyInstanceUIDs'));
  },

  onModeExit() {
    closeReview();
    ohif.toolGroupService.destroy();
    ohif.syncGroupService.destroy();
    ohif.cornerstoneViewportService.destroy();
  },
};
