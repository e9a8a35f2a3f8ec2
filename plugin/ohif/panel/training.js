// Starts and stops training, and follows it. It goes on in the server whether or not this page is open.
import { callJson, poll } from '../api.js';
import { React, h } from '../ohif.js';
import { Action, Choice, Dial, Note, Progress, Row, Section, Tick } from './widgets.js';

const UNDER_WAY = { waiting: 'Waiting', preparing: 'Preparing', training: 'Training', judging: 'Comparing the models' };

export function TrainingSection() {
  return h(Section, { title: 'Training', open: false }, h(Training));
}

function Training() {
  const [info, setInfo] = React.useState(null);
  const [chosen, setChosen] = React.useState(null);
  const [minutes, setMinutes] = React.useState(null);
  const [multiGpu, setMultiGpu] = React.useState(false);
  const [error, setError] = React.useState(null);
  const [unreachable, setUnreachable] = React.useState(null);

  const refresh = () =>
    Promise.all([callJson('GET', '/info/'), callJson('GET', '/train/').catch(() => null)]).then(
      ([answer, job]) => {
        setInfo({ ...answer, job });
        setUnreachable(null);
      },
      failure => setUnreachable(failure.message)
    );
  React.useEffect(() => poll(refresh, 2000), []);

  const problem = (error ?? unreachable) && h(Note, { tone: 'error', role: 'alert' }, error ?? unreachable);
  if (!info) return problem;

  const names = Object.keys(info.train_stats); // the run under way comes first, or else the latest
  const model = chosen ?? names[0];
  const stats = info.train_stats[model];
  const budget = minutes ?? info.trainers[model].config.minutes;
  const underWay = UNDER_WAY[stats.state];
  // A job that ends before it has begun to train leaves nothing in the statistics.
  const ended = info.job?.request.model === model && info.job.status !== 'RUNNING';
  const outcome = ended ? info.job.details.at(-1) : stats.reason;
  const failed = ended ? info.job.status === 'ERROR' : stats.state === 'failed';

  function ask(method, path, body) {
    setError(null);
    setChosen(model);
    callJson(method, path, {}, body).then(refresh, failure => setError(failure.message));
  }
  const options = new Blob([JSON.stringify({ minutes: budget, multi_gpu: multiGpu })], { type: 'application/json' });

  return h(
    React.Fragment,
    null,
    h(Choice, {
      label: 'Model to train',
      value: model,
      options: names.toSorted().map(name => ({ value: name, title: name })),
      onChange: setChosen,
    }),
    h(Dial, { label: 'Time', value: budget, text: `${budget} min`, min: 1, max: 120, onChange: setMinutes }),
    h(Tick, { label: 'Use every GPU', checked: multiGpu, onChange: setMultiGpu }),
    h(Note, null, `${info.datastore.completed} of ${info.datastore.total} cases have a label.`),
    h(
      Row,
      null,
      h(Action, { disabled: Boolean(underWay), onClick: () => ask('POST', `/train/${model}`, options) }, 'Train'),
      h(Action, { disabled: !underWay, variant: 'outline', onClick: () => ask('DELETE', '/train/') }, 'Stop')
    ),
    underWay && h(Progress, { label: underWay, share: stats.state === 'training' ? stats.fraction : null }),
    !underWay && outcome && h(Note, { tone: failed ? 'error' : 'good' }, outcome),
    problem
  );
}
