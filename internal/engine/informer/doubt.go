package informer

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A doubt stands for the writes to one name whose answers did not hold the object, or for those to
// a namespace if its key has no name. Only the reads that they may have changed wait, and they wait
// for one request, not for the watch. The Informer's mutex guards it.
type doubt struct {
	key
	// at is the resourceVersion by which the watch has had them all, or empty if that is not known.
	at string
	// write is the number of the last of them, and answered that of the last whose effect readers get.
	write, answered uint64
	// The object may have entered the selectors that match labels, or any if anyLabels is set.
	labels    []shape.Labels
	anyLabels bool
	// certain says that one of the writes is known to have happened.
	certain bool
	since   time.Time

	asking bool
	// err is that of the last request, if it failed.
	err error
}

// maxUncertainWait is how long reads wait to hear about a write that may not have happened. Its
// caller was promised nothing, and the server is probably down.
const maxUncertainWait = 2 * time.Second

// maxLabelSets is how many a doubt tells apart.
const maxLabelSets = 8

// The methods in this file need the mutex, except for settle and ask.

// doubt takes the resourceVersion that the write left, or "".
func (w *watcher) doubt(write writes.Write, at string) {
	i, k := w.informer, write.Key()
	if w.knows(k, at) {
		return
	}
	d := i.doubts[k]
	switch {
	case d == nil:
		d = &doubt{key: k, at: at, since: time.Now()}
		i.doubts[k] = d
	case at == "" || writes.Later(at, d.at):
		d.at = at
	}
	i.writes++
	d.write, d.certain = i.writes, d.certain || !write.Uncertain
	if write.Outcome == writes.Stored && len(d.labels) < maxLabelSets {
		d.labels = append(d.labels, write.Object.Labels)
	} else if !write.KeepsLabels || write.Outcome == writes.Stored {
		d.anyLabels = true
	}
	// A doubt with a version costs no request unless somebody reads before the watch gets there.
	if d.at == "" {
		w.startAsking(d)
	}
}

func (i *Informer) endDoubt(d *doubt) {
	d.answered = math.MaxUint64
	delete(i.doubts, d.key)
	i.progressed()
}

func (w *watcher) concerns(d *doubt, s Selection) bool {
	if !s.mayHave(d.key) || reached(w.resourceVersion, d.at) {
		return false
	}
	// A transform may change the labels.
	if s.Labels == nil || d.Name == "" || d.anyLabels || w.Transform != nil {
		return true
	}
	shown := w.informer.shown(d.key)
	return slices.ContainsFunc(d.labels, s.matches) || shown != nil && s.matches(shown.labels)
}

// awaitWrites waits for those that have been made so far. It lets go of the mutex meanwhile.
func (i *Informer) awaitWrites(ctx context.Context, s Selection) error {
	// Namespaces go first, since asking about one leaves a doubt for each object that has changed.
	for _, named := range [...]bool{false, true} {
		awaited := map[*doubt]uint64{}
		for k, d := range i.doubts {
			if w := i.watcherOf(k.Namespace); (k.Name != "") == named && w.concerns(d, s) {
				awaited[d] = d.write
				w.startAsking(d)
			}
		}
		for d, write := range awaited {
			heard := func() bool { return d.answered >= write || d.err != nil }
			if !d.certain {
				i.awaitFor(ctx, maxUncertainWait-time.Since(d.since), heard)
			} else if i.await(ctx, heard); d.answered < write && !i.IsStopped() {
				return i.watcherOf(d.Namespace).unavailable(ctx, d.key, "the watch has yet to show a write of this process", d.err)
			}
		}
	}
	return nil
}

func (w *watcher) startAsking(d *doubt) {
	if !d.asking {
		d.asking = true
		w.informer.background(func() { w.settle(d) })
	}
}

// settle asks the server until a request that began after the last write has been answered.
func (w *watcher) settle(d *doubt) {
	i := w.informer
	i.mu.Lock()
	defer i.unlock()
	var backoff pace.Backoff
	for d.answered < d.write && !i.IsStopped() {
		write := d.write
		i.unlock()
		err := w.ask(d.key)
		i.mu.Lock()
		switch {
		case i.doubts[d.key] != d:
		case kubeapi.Denied(err), err == nil && write == d.write:
			i.endDoubt(d)
		case err == nil:
			d.answered, d.err = write, nil
			i.progressed()
		case kubeapi.RetryAfter(err) == 0:
			d.err = err
			i.progressed()
			fallthrough
		default:
			i.awaitFor(i.ctx, backoff.Next(err), func() bool { return d.answered >= d.write })
		}
	}
}

// ask makes a consistent read of a name, or of the metadata of a namespace.
func (w *watcher) ask(k key) error {
	i, target := w.informer, w.targetFor(k)
	if k.Name == "" {
		target.Format = shape.OnlyMetadata
	}
	found := map[string]bool{}
	at, err := i.list(i.ctx, target, kubeapi.ListOptions{}, func(raw *shape.Raw) error {
		o := raw.Identity()
		found[o.Name] = true
		var v *version
		if k.Name != "" {
			v, _ = w.newVersion(raw, decoded) // the watch will tell of a misfit
		}
		i.mu.Lock()
		defer i.unlock()
		if v != nil {
			w.learn(k, v, o.ResourceVersion)
		} else if k.Name == "" && writes.Ordered(o.ResourceVersion) {
			w.doubt(writes.Write{Outcome: writes.Stored, Object: *o}, o.ResourceVersion)
		}
		return nil
	})
	if err != nil {
		return err
	}
	i.mu.Lock()
	defer i.unlock()
	if k.Name != "" && len(found) == 0 {
		w.learn(k, nil, at)
	}
	if k.Name == "" {
		if writes.Ordered(at) {
			i.writes++
			i.listed[k.Namespace] = listedNames{names: found, at: at, write: i.writes}
		}
		for name := range i.objects[k.Namespace] {
			if !found[name] {
				w.learn(key{Namespace: k.Namespace, Name: name}, nil, at)
			}
		}
	}
	return nil
}
