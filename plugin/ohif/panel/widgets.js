// Small pieces of the panel, made of OHIF's own components and classes.
import * as ui from '../ohif.js';

const { h } = ui;

export function Section({ title, open = true, children }) {
  return h(
    ui.PanelSection,
    { defaultOpen: open },
    h(ui.PanelSection.Header, null, h('span', null, title)),
    h(ui.PanelSection.Content, null, h('div', { className: 'bg-muted flex flex-col gap-2 p-2' }, children))
  );
}

export function Row({ children }) {
  return h('div', { className: 'flex items-center gap-2' }, children);
}

export function Action({ children, ...props }) {
  return h(ui.Button, { className: 'flex-1', ...props }, children);
}

const TONES = {
  quiet: 'text-muted-foreground',
  warning: 'text-yellow-500',
  error: 'text-red-500',
  good: 'text-highlight',
};

export function Note({ tone = 'quiet', children, ...props }) {
  return h('p', { className: `text-sm ${TONES[tone]}`, style: { overflowWrap: 'anywhere' }, ...props }, children);
}

/** `options` lists `{value, title}`. */
export function Choice({ label, value, options, onChange, disabled }) {
  return h(
    ui.Select,
    { value, disabled, onValueChange: onChange },
    h(ui.SelectTrigger, { 'aria-label': label }, h(ui.SelectValue)),
    h(
      ui.SelectContent,
      null,
      options.map(option => h(ui.SelectItem, { key: option.value, value: option.value }, option.title))
    )
  );
}

export function Tick({ label, checked, onChange }) {
  return h(
    'label',
    { className: 'text-muted-foreground flex items-center gap-2 text-sm' },
    h('input', { type: 'checkbox', checked, onChange: ({ target }) => onChange(target.checked) }),
    label
  );
}

export function Dial({ label, value, text, onChange, ...range }) {
  return h(
    Row,
    null,
    h('span', { className: 'text-muted-foreground shrink-0 text-sm', style: { width: 52 } }, label),
    h(ui.Slider, { 'aria-label': label, value: [value], onValueChange: ([next]) => onChange(next), ...range }),
    h('span', { className: 'text-foreground shrink-0 text-right text-sm', style: { width: 48 } }, text)
  );
}

/** A bar that fills to `share`, or is faint while that is not known. */
export function Progress({ label, share }) {
  const known = typeof share === 'number';
  const percent = known ? Math.round(100 * share) : undefined;
  return h(
    'div',
    { role: 'progressbar', 'aria-label': label, 'aria-valuenow': percent },
    h(Note, null, known ? `${label}: ${percent} %` : `${label}…`),
    h(
      'div',
      { className: 'bg-primary/30 mt-1 h-1 overflow-hidden rounded-full' },
      h('div', { className: `bg-primary h-full ${known ? '' : 'opacity-50'}`, style: { width: `${percent ?? 100}%` } })
    )
  );
}
