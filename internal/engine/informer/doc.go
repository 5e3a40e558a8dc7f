// Package informer keeps everything of one kind in some scopes, and gives handlers its events
// in order, as client-go's informers do. Unlike those it keeps almost nothing of an object
// that nobody reads.
//
// Each object passes through the transform, the index functions and the handlers whole.
// Afterwards it is held in one of three ways:
//
//   - decoded, if a read has returned it lately;
//   - packed, as its exact bytes, compressed;
//   - dropped, without its data, if it is a Secret or a ConfigMap that does not fit the
//     budget. The API server then supplies the data whenever a reader or a handler needs it.
//
// Handlers get what the watch has delivered. Readers may be ahead of them, because they get
// the answers to the process's own writes at once.
//
// One mutex guards an Informer and all its parts. A method whose comment says "It needs the
// mutex" is called with it. Handlers, transforms and subscribers are called without it.
package informer
