// Calls to the server. A failure is an Error that carries the server's own words.

export function describeFailure(status, body) {
  if (typeof body?.detail === 'string') return body.detail;
  return status ? `The server answered with status ${status}.` : 'The server cannot be reached.';
}

async function call(method, path, query = {}, body) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { method, body }).catch(() => null);
  if (response?.ok) return response;
  if (response?.status === 401) throw new Error('Your login has ended. Log in again in another tab, then retry here.');
  throw new Error(describeFailure(response?.status, await response?.json().catch(() => null)));
}

export async function callJson(method, path, query, body) {
  return (await call(method, path, query, body)).json();
}

export async function getBytes(path, query) {
  return new Uint8Array(await (await call('GET', path, query)).arrayBuffer());
}

export async function gzip(blob) {
  const packed = await new Response(blob.stream().pipeThrough(new CompressionStream('gzip'))).blob();
  return new Blob([packed], { type: 'application/octet-stream' });
}

/** Calls `task` every `intervalMs`, never twice at once, until the returned function is called. */
export function poll(task, intervalMs) {
  let stopped = false;
  const again = () => stopped || task().finally(() => setTimeout(again, intervalMs));
  again();
  return () => {
    stopped = true;
  };
}

/** Not `crypto.randomUUID`, which a page has only on localhost or over TLS. */
export function randomId() {
  return crypto.getRandomValues(new Uint32Array(4)).join('-');
}
