// The label's classes, the brush's size, and whether the label is stored.
import { CLASSES } from '../mask.js';
import { Button, React, h } from '../ohif.js';
import { Dial, Note, Row, Section } from './widgets.js';

export function LabelSection({ review, state }) {
  return h(
    Section,
    { title: 'Label' },
    ...state.case.classes.map(({ name, value }) => h(ClassRow, { review, name, value, active: state.paint === value })),
    h(Dial, {
      label: 'Radius',
      value: state.radiusMm,
      text: `${state.radiusMm} mm`,
      min: 0.5,
      max: 30,
      step: 0.5,
      onChange: radiusMm => review.setRadius(radiusMm),
    }),
    h(Note, { tone: state.unsaved ? 'warning' : 'quiet' }, describe(state))
  );
}

function ClassRow({ review, name, value, active }) {
  const [visible, setVisible] = React.useState(true);
  const { title, colour } = CLASSES[name];
  const toggle = () => {
    review.mask.setVisible(value, !visible);
    setVisible(!visible);
  };
  return h(
    Row,
    null,
    h(
      Button,
      {
        className: 'flex-1 justify-start gap-2',
        variant: active ? 'secondary' : 'ghost',
        'aria-pressed': active,
        onClick: () => review.paintWith(value),
      },
      h('span', { className: 'h-2 w-2 rounded-full', style: { background: `rgb(${colour})` } }),
      title
    ),
    h(Button, { variant: 'ghost', onClick: toggle }, visible ? 'Hide' : 'Show')
  );
}

function describe({ unsaved, fromModel, submitted }) {
  if (unsaved) return 'Your edits are not submitted yet.';
  if (fromModel) return "This is the model's label. It is not submitted.";
  if (submitted) return `Last submitted by ${submitted.author}, ${new Date(submitted.time).toLocaleString()}.`;
  return 'No label has been submitted.';
}
