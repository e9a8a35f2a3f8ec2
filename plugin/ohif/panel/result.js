// What the right-hand viewport shows, and where the result can go.
import { h } from '../ohif.js';
import { COLOURS } from '../overlay.js';
import { Action, Choice, Dial, Note, Row, Section } from './widgets.js';

export function ResultSection({ review, state }) {
  const { result, view, outdated } = state;
  const disabled = Boolean(state.busy);
  const stale = Object.entries(result.weights).some(([name, version]) => (state.serving[name] ?? version) !== version);
  const options = result.views.map(({ title }) => ({ value: title, title }));
  const report = h('a', { href: result.report, target: '_blank', rel: 'noopener' }, 'Open report');
  return h(
    Section,
    { title: `Result of ${result.model}` },
    h(Note, null, `Made by ${result.version}`),
    stale && h(Note, { tone: 'warning' }, 'That model no longer serves. Run again to update this result.'),
    h(Choice, { label: 'View', value: view.title, options, onChange: title => review.chooseView(title), disabled }),
    view.overlay && h(Scale, view.overlay),
    view.overlay &&
      h(Dial, {
        label: 'Opacity',
        value: state.opacity,
        text: `${Math.round(100 * state.opacity)} %`,
        max: 1,
        step: 0.05,
        onChange: opacity => review.setOpacity(opacity),
      }),
    outdated &&
      h(Note, { tone: 'warning' }, 'This result was made with another label. Run with this label to update it.'),
    ...result.warnings.map(warning => h(Note, { tone: 'warning' }, warning)),
    h(
      Row,
      null,
      h(Action, { variant: 'outline', asChild: true }, report),
      state.case.pacs &&
        h(
          Action,
          { variant: 'outline', disabled: disabled || outdated || stale, onClick: () => review.sendToPacs() },
          'Send to PACS'
        )
    )
  );
}

function Scale({ caption }) {
  const stops = COLOURS.map(colour => `rgb(${colour.map(share => Math.round(255 * share))})`);
  return h(
    Row,
    null,
    h(Note, null, '0'),
    h('div', { className: 'h-2 flex-1 rounded', style: { background: `linear-gradient(to right, ${stops})` } }),
    h(Note, null, caption)
  );
}
