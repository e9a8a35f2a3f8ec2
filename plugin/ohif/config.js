// OHIF's settings: one data source, one extension and one mode.
import { describeFailure } from './api.js';
import { extension } from './extension.js';
import { mode } from './mode.js';

export function configure({ services }) {
  // The bundle's own modes and MONAI Label panel can neither submit a label nor show a result.
  window.modes.length = 0;
  window.extensions.splice(window.extensions.indexOf('@ohif/extension-monai-label'), 1);
  return {
    routerBasename: '/ohif/',
    extensions: [extension],
    modes: [mode],
    showStudyList: true,
    showPatientInfo: 'disabled', // each viewport names its patient instead
    showLoadingIndicator: false, // it would cover the panel, which says why a case does not open
    investigationalUseDialog: { option: 'never' }, // the panel says so for good
    activateViewportBeforeInteraction: false,
    maxNumberOfWebWorkers: 2,
    httpErrorHandler: error => {
      const message = describeFailure(error.status, error.response);
      error.message = message; // the study list shows this, where it would say "request failed"
      const position = 'bottom-left'; // on the right it would cover the Submit button
      services.uiNotificationService.show({ title: 'Could not load', message, type: 'error', position });
    },
    defaultDataSourceName: 'petac',
    dataSources: [
      {
        namespace: '@ohif/extension-default.dataSourcesModule.dicomweb',
        sourceName: 'petac',
        configuration: {
          name: 'petac',
          friendlyName: 'petac',
          qidoRoot: '/dicomweb',
          wadoRoot: '/dicomweb',
          imageRendering: 'wadors',
          thumbnailRendering: 'wadors',
          enableStudyLazyLoad: false,
          supportsWildcard: true,
          dicomUploadEnabled: true,
        },
      },
    ],
  };
}
