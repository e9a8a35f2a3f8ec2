// The panel, in the order of the work: run a model, look at the result, fix the label, submit it, train.
import { React, ScrollArea, h } from '../ohif.js';
import { currentReview, watchReview } from '../review.js';
import { LabelSection } from './label.js';
import { ResultSection } from './result.js';
import { TrainingSection } from './training.js';
import { Action, Choice, Note, Progress, Row, Section } from './widgets.js';

export function Panel() {
  const state = React.useSyncExternalStore(watchReview, () => currentReview()?.state);
  if (!state) return null;
  const props = { review: currentReview(), state };
  return h(
    'div',
    { className: 'flex flex-1 flex-col overflow-hidden', 'data-cy': 'petac-panel', 'aria-busy': Boolean(state.busy) },
    h(
      ScrollArea,
      { className: 'flex-1' },
      state.case && h(ModelSection, props),
      state.case && state.result && h(ResultSection, props),
      state.case && h(LabelSection, props),
      h(TrainingSection)
    ),
    h(Footer, props)
  );
}

function ModelSection({ review, state }) {
  const { models } = state.case;
  const [model, setModel] = React.useState(state.result?.model ?? models[0].name);
  const disabled = Boolean(state.busy);
  const options = models.map(({ name }) => ({ value: name, title: name }));
  return h(
    Section,
    { title: 'Model' },
    h(Choice, { label: 'Model', value: model, options, onChange: setModel, disabled }),
    h(Note, null, models.find(({ name }) => name === model).description),
    h(
      Row,
      null,
      h(Action, { disabled, onClick: () => review.run(model) }, 'Run'),
      h(
        Action,
        { disabled: disabled || !state.hasLabel, onClick: () => review.runWithLabel(model) },
        'Run with this label'
      )
    )
  );
}

/** Always in sight, however far the sections above are scrolled. */
function Footer({ review, state }) {
  const disabled = Boolean(state.busy);
  return h(
    'div',
    { className: 'bg-bkg-med flex shrink-0 flex-col gap-2 p-2' },
    state.busy && h(Progress, { label: state.busy, share: state.progress }),
    state.error && h(Note, { tone: 'error', role: 'alert' }, state.error),
    state.notice && h(Note, { tone: 'good', role: 'status' }, state.notice),
    h(
      Row,
      null,
      h(Action, { disabled: disabled || !state.hasLabel, onClick: () => review.submit() }, 'Submit label'),
      h(Action, { disabled, variant: 'outline', onClick: () => review.nextCase() }, 'Next case')
    ),
    h(Note, null, 'For research use only.')
  );
}
