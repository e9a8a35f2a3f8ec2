// Two viewports that scroll, pan and zoom together: the case with its label, and a result.
import { ohif } from './ohif.js';

export const SOURCE = 'source';
export const RESULT = 'result';

const syncGroups = ['imageslice', 'zoompan'].map(type => ({ type, id: `petac-${type}` }));

export const protocol = {
  id: 'petac',
  protocolMatchingRules: [],
  displaySetSelectors: {
    image: { seriesMatchingRules: [{ attribute: 'SeriesNumber', constraint: { equals: 1 }, required: true }] },
  },
  stages: [
    {
      viewportStructure: { layoutType: 'grid', properties: { rows: 1, columns: 2 } },
      viewports: [SOURCE, RESULT].map(viewportId => ({
        viewportOptions: { viewportId, viewportType: 'stack', toolGroupId: viewportId, syncGroups },
        displaySets: [{ id: 'image' }],
      })),
    },
  ],
};

/** The lines in each viewport's corner, from the header of the series that it shows. */
export const captions = [
  ({ PatientName }) => PatientName.Alphabetic?.replaceAll('^', ' '),
  ({ PatientName, PatientID }) => (PatientID === PatientName.Alphabetic ? null : PatientID),
  ({ StudyDate }, { formatDate }) => (StudyDate ? formatDate(StudyDate) : null),
  ({ SeriesDescription }) => SeriesDescription,
  ({ RescaleType }) => RescaleType,
].map(caption => ({
  customizationType: 'ohif.overlayItem',
  contentF: ({ referenceInstance, formatters }) => referenceInstance && caption(referenceInstance, formatters),
}));

export function viewport(viewportId) {
  return ohif.cornerstoneViewportService.getCornerstoneViewport(viewportId);
}

/** Resolves when the viewport next shows a new series. */
export function nextSeriesIn(viewportId) {
  const service = ohif.cornerstoneViewportService;
  return new Promise(resolve => {
    const { unsubscribe } = service.subscribe(service.EVENTS.VIEWPORT_DATA_CHANGED, event => {
      if (event.viewportId !== viewportId) return;
      unsubscribe();
      resolve();
    });
  });
}

const dataSource = () => ohif.extensionManager.getActiveDataSource()[0];

export const imageIdsOf = displaySet => dataSource().getImageIdsForDisplaySet(displaySet);

/** OHIF keeps a study's last answer, even a failed one, under this key. */
export function forgetMetadata(study) {
  dataSource().deleteStudyMetadataPromise(`petac:${study}`);
}

export async function loadSeries(study, series) {
  const loaded = () => ohif.displaySetService.getDisplaySetsForSeries(series)[0];
  if (!loaded()) {
    forgetMetadata(study);
    await dataSource().retrieve.series.metadata({ StudyInstanceUID: study, filters: { seriesInstanceUID: series } });
  }
  // A viewport that cannot get its first slice never says so, and the panel would wait for ever.
  const imageIds = imageIdsOf(loaded());
  const needed = [imageIds[0], imageIds[viewport(SOURCE).getCurrentImageIdIndex()]];
  await Promise.all(needed.map(imageId => ohif.cornerstone.imageLoader.loadAndCacheImage(imageId))).catch(() => {
    throw new Error('The images could not be loaded. Try again.');
  });
  return loaded();
}

export function goToSlice(index) {
  return Promise.all(
    [SOURCE, RESULT].map(viewport).map(shown => {
      const loaded = shown.setImageIdIndex(index);
      shown.scroll(index - shown.getTargetImageIdIndex(), false); // only this moves the scroll bar and the slice number
      return loaded;
    })
  );
}

/** Puts a series in the result viewport, and leaves both at the slice, zoom and pan that the user chose. */
export async function showBeside({ displaySetInstanceUID }) {
  if (ohif.viewportGridService.getDisplaySetsUIDsForViewport(RESULT)[0] === displaySetInstanceUID) return;
  const synchronizers = syncGroups.map(({ id }) => ohif.syncGroupService.getSynchronizer(id));
  const shown = nextSeriesIn(RESULT);
  synchronizers.forEach(synchronizer => synchronizer.setEnabled(false));
  ohif.viewportGridService.setDisplaySetsForViewport({
    viewportId: RESULT,
    displaySetInstanceUIDs: [displaySetInstanceUID],
  });
  await shown;
  await goToSlice(viewport(SOURCE).getCurrentImageIdIndex());
  viewport(RESULT).setViewPresentation(viewport(SOURCE).getViewPresentation());
  copyWindow(SOURCE, RESULT);
  viewport(RESULT).render();
  synchronizers.forEach(synchronizer => synchronizer.setEnabled(true));
}

/** A window set on the original CT holds for the corrected one, and the other way round. */
export function shareWindow() {
  const modified = ohif.cornerstone.Enums.Events.VOI_MODIFIED;
  for (const [from, to] of [
    [SOURCE, RESULT],
    [RESULT, SOURCE],
  ]) {
    viewport(from).element.addEventListener(modified, () => {
      // A viewport that is still loading announces its series' default window.
      if (ohif.syncGroupService.getSynchronizer(syncGroups[0].id).isDisabled()) return;
      copyWindow(from, to);
    });
  }
}

function copyWindow(from, to) {
  const [source, target] = [viewport(from), viewport(to)];
  const { voiRange } = source.getProperties();
  if (source.modality !== target.modality || !voiRange) return;
  target.setProperties({ voiRange }); // an unchanged range raises no event, so this ends
  target.render();
}
