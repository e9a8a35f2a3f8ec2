// The open case: its state, and all that the panel can do to it.
import { callJson, getBytes, gzip, poll, randomId } from './api.js';
import { Mask } from './mask.js';
import { Overlay } from './overlay.js';
import { setBrushRadius } from './tools.js';
import * as viewports from './viewports.js';

const listeners = new Set();
const drafts = new Map(); // study -> edits that the user left unsubmitted when going back to the list
let current = null;

export const currentReview = () => current;

export function watchReview(listener) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function openReview(study) {
  current = new Review(study);
  current.open();
}

export function closeReview() {
  const { unsaved, outdated, result } = current.state;
  if (unsaved) drafts.set(current.study, { voxels: current.mask.read(), resultId: outdated ? null : result?.id });
  current.stopPolling();
  current.mask?.close();
  current.overlay?.close();
  current.closed = true;
  current = null;
}

window.addEventListener('beforeunload', event => {
  if (current?.state.unsaved || drafts.size) event.preventDefault();
});

class Review {
  closed = false;
  #strokes = 0;
  state = {
    case: null, // what the server says of it; null until it is on screen
    busy: null, // what is under way, in words
    progress: null, // 0 to 1, where the model reports it
    error: null,
    notice: null,
    result: null,
    serving: {}, // each network's version, as the server last gave it
    view: null,
    submitted: null,
    hasLabel: false, // the label has been loaded or painted, so that an empty one is meant
    fromModel: false, // it came from a model, and has not been submitted since
    unsaved: false, // it holds strokes that have not been submitted
    outdated: false, // it is not the one that the result was made with
    paint: 1,
    radiusMm: 3,
    opacity: 0.6,
  };

  constructor(study) {
    this.study = study;
    this.path = `/viewer/cases/${encodeURIComponent(study)}`;
    this.stopPolling = poll(() => this.#askWhatServes(), 5000);
  }

  open() {
    viewports.forgetMetadata(this.study);
    const shown = Promise.all([viewports.SOURCE, viewports.RESULT].map(viewports.nextSeriesIn));
    return this.#act('Opening the case', async () => {
      const info = await this.#call('GET', '');
      await this.#whileOpen(shown);
      const image = await viewports.loadSeries(this.study, info.series);
      this.mask = await Mask.create(image, info.classes, () => this.#edited());
      this.overlay = new Overlay(this.state.opacity);
      viewports.shareWindow();
      this.paintWith(info.classes.at(-1).value);
      this.setRadius(this.state.radiusMm);
      this.#set({ submitted: info.submitted, outdated: info.outdated });
      await this.#restoreLabel(info);
      await viewports.goToSlice(this.mask.fullestSlice());
      if (info.result) await this.#showResult(info.result);
      this.#set({ case: info });
    });
  }

  /** Runs a model on the image alone, and takes its label. */
  run(model) {
    if (this.state.unsaved && !confirm("Replace your edits with the model's own label?")) return;
    return this.#act('Running the model', async () => {
      const strokes = this.#strokes;
      const result = await this.#infer(model);
      const voxels = await this.#getLabel({ result_id: result.id });
      if (this.#strokes === strokes) {
        const first = !this.state.hasLabel;
        this.mask.write(voxels);
        this.#set({ hasLabel: true, fromModel: true, unsaved: false, outdated: false });
        if (first) await viewports.goToSlice(this.mask.fullestSlice());
      }
      await this.#showResult(result);
    });
  }

  runWithLabel(model) {
    return this.#act('Running the model', async () => {
      const strokes = this.#strokes;
      const result = await this.#infer(model, await gzip(this.mask.read()));
      this.#set({ outdated: this.#strokes !== strokes });
      await this.#showResult(result);
    });
  }

  submit() {
    return this.#act('Submitting', async () => {
      const strokes = this.#strokes;
      const submitted = await this.#call('PUT', '/label', {}, await gzip(this.mask.read()));
      this.#set({ submitted, fromModel: false, unsaved: this.#strokes !== strokes, notice: 'The label is stored.' });
    });
  }

  sendToPacs() {
    return this.#act('Sending to the PACS', async () => {
      const { sent } = await this.#call('POST', `/results/${this.state.result.id}/send`);
      this.#set({ notice: sent ? `Sent ${sent} series to the PACS.` : 'The PACS already has this result.' });
    });
  }

  nextCase() {
    return this.#act('Finding the next case', async () => {
      sessionStorage.petacClient ??= randomId();
      const { study } = await callJson('POST', '/viewer/next', {
        client: sessionStorage.petacClient,
        after: this.study,
      });
      // A new page, so that nothing of this patient stays in OHIF's caches.
      if (study) location.assign(`/ohif/review?StudyInstanceUIDs=${study}`);
      else this.#set({ notice: 'No other case is waiting for a label.' });
    });
  }

  chooseView(title) {
    return this.#act('Loading', () => this.#showView(this.state.result.views.find(view => view.title === title)));
  }

  paintWith(value) {
    this.mask.paintWith(value);
    this.#set({ paint: value });
  }

  setRadius(radiusMm) {
    setBrushRadius(radiusMm);
    this.#set({ radiusMm });
  }

  setOpacity(opacity) {
    this.overlay.setOpacity(opacity);
    this.#set({ opacity });
  }

  #set(changes) {
    this.state = { ...this.state, ...changes };
    listeners.forEach(listener => listener());
  }

  async #act(busy, action) {
    this.#set({ busy, error: null, notice: null });
    try {
      await action();
    } catch (error) {
      this.#set({ error: error.message });
    }
    this.#set({ busy: null, progress: null });
  }

  /** The viewports are shared, so an answer that comes after the user has left must not reach them. */
  async #whileOpen(pending) {
    const answer = await pending;
    if (this.closed) throw new Error('The case was closed.');
    return answer;
  }

  #call(method, path, query, body) {
    return this.#whileOpen(callJson(method, this.path + path, query, body));
  }

  #getLabel(query) {
    return this.#whileOpen(getBytes(`${this.path}/label`, query));
  }

  #edited() {
    this.#strokes += 1;
    this.#set({ hasLabel: true, unsaved: true, outdated: true, notice: null });
  }

  async #restoreLabel({ submitted, result }) {
    const draft = drafts.get(this.study);
    if (draft) {
      this.mask.write(new Uint8Array(await this.#whileOpen(draft.voxels.arrayBuffer())));
      drafts.delete(this.study);
      this.#set({ hasLabel: true, unsaved: true, outdated: draft.resultId !== result?.id });
    } else if (submitted || result) {
      this.mask.write(await this.#getLabel(submitted ? {} : { result_id: result.id }));
      this.#set({ hasLabel: true, fromModel: !submitted });
    }
  }

  async #infer(model, label) {
    const id = randomId();
    const stop = poll(async () => {
      const { done, total } = await callJson('GET', '/petac/progress', { id }).catch(() => ({}));
      if (total && this.state.busy) this.#set({ progress: done / total });
    }, 500);
    return this.#call('POST', '/run', { model, progress_id: id }, label).finally(stop);
  }

  /** A failure is not shown: the user's next action reports it. */
  async #askWhatServes() {
    this.#set({ serving: await callJson('GET', '/viewer/serving').catch(() => this.state.serving) });
  }

  async #showResult(result) {
    await this.#askWhatServes();
    await this.#showView(result.views.find(({ title }) => title === this.state.view?.title) ?? result.views[0]);
    this.#set({ result });
  }

  async #showView(view) {
    const load = series => this.#whileOpen(viewports.loadSeries(this.study, series));
    const image = await load(view.series);
    const layer = view.overlay && (await load(view.overlay.series));
    await this.overlay.show(null);
    await this.#whileOpen(viewports.showBeside(image));
    await this.overlay.show(layer && { imageIds: viewports.imageIdsOf(layer), top: view.overlay.top });
    this.#set({ view });
  }
}
