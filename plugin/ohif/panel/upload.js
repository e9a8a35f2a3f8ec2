// The study list's upload dialog. Each file becomes a case, named after the file.
import { callJson } from '../api.js';
import { React, h } from '../ohif.js';
import { Note, Progress } from './widgets.js';

const EXTENSION = /\.(zip|nii|nii\.gz|nrrd)$/i;

export function Upload({ onComplete }) {
  const [sending, setSending] = React.useState(null);
  const [failures, setFailures] = React.useState([]);

  async function upload({ target }) {
    const failed = [];
    for (const file of [...target.files]) {
      setSending(file.name);
      const form = new FormData();
      form.append('file', file);
      await callJson('PUT', '/datastore/', { image: file.name.replace(EXTENSION, '') }, form).catch(error =>
        failed.push(`${file.name}: ${error.message}`)
      );
    }
    target.value = ''; // so that the same file can be chosen again
    setSending(null);
    setFailures(failed);
    if (!failed.length) onComplete();
  }

  return h(
    'div',
    { className: 'flex flex-col gap-4 p-4 text-white', style: { width: 480 } },
    h(
      'p',
      null,
      'A sinogram is a zip of its Interfile header and data. A CT is a NIfTI or NRRD file, or a zip of DICOM files.'
    ),
    h('input', {
      type: 'file',
      multiple: true,
      accept: '.zip,.nii,.gz,.nrrd',
      'aria-label': 'Files',
      disabled: Boolean(sending),
      onChange: upload,
    }),
    sending && h(Progress, { label: `Uploading ${sending}` }),
    ...failures.map(failure => h(Note, { tone: 'error', role: 'alert' }, failure))
  );
}
