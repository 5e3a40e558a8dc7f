package informer

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A Selection is what one read asks for. The zero value is everything.
type Selection struct {
	// Namespace is empty for all of them, unless there is a Name.
	Namespace, Name string
	Labels          labels.Selector
	// Keys are those that an object must all have.
	Keys  []IndexKey
	Limit int
}

// mayHave reports whether an object with this name would be selected if the rest of it matched.
// A key with no name stands for any object of its namespace.
func (s Selection) mayHave(k key) bool {
	if s.Name != "" {
		return k.Namespace == s.Namespace && (k.Name == s.Name || k.Name == "")
	}
	return s.Namespace == "" || s.Namespace == k.Namespace
}

func (s Selection) matches(set shape.Labels) bool { return s.Labels == nil || s.Labels.Matches(set) }

// Get returns an object that must not be modified, or nil if there is none. It waits as List does.
func (i *Informer) Get(ctx context.Context, k key) (any, error) {
	if value := i.getDecoded(k); value != nil || k.Name == "" {
		return value, nil
	}
	found, err := i.List(ctx, Selection{Namespace: k.Namespace, Name: k.Name})
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

// getDecoded is where most reads end.
func (i *Informer) getDecoded(k key) any {
	i.mu.RLock()
	defer i.mu.RUnlock()
	v := i.shown(k)
	if v == nil || !i.plain() {
		return nil
	}
	v.noteRead(i.sweeps.Load())
	return v.content.decoded
}

// plain reports whether every read can be answered at once. It needs the mutex.
func (i *Informer) plain() bool { return i.synced && !i.removed && len(i.doubts)+len(i.misfits) == 0 }

func (v *version) noteRead(now uint32) {
	if v.readAt.Load() != now {
		v.readAt.Store(now)
	}
}

// List returns objects that must not be modified, in no order. It waits for the first sync, and
// for what it takes to give nothing older than the process's own writes. If a selected object is
// a misfit, it returns that error with the other objects.
func (i *Informer) List(ctx context.Context, s Selection) ([]any, error) {
	if err := i.prepare(ctx, s); err != nil {
		// controller-runtime looks at a key only if those before it have left any objects.
		if missing, ok := errors.AsType[*missingIndexError](err); ok && missing.at > 0 {
			if before := (Selection{Keys: s.Keys[:missing.at], Limit: 1}); i.prepare(ctx, before) == nil && len(i.Identities(before)) == 0 {
				return nil, nil
			}
		}
		return nil, err
	}
	for {
		found, dropped, misfit := i.collect(s)
		if len(dropped) == 0 {
			values, err := i.decodeAll(found)
			if misfit != nil {
				err = misfit
			}
			return values, err
		}
		// The objects count as read now, so they stay whole even if they change.
		if err := i.fill(ctx, dropped); err != nil {
			return nil, err
		}
	}
}

// Identities is List in the Metadata shape. It never waits, and counts as no read.
func (i *Informer) Identities(s Selection) (found []*shape.Object) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	for v := range i.selected(s) {
		found = append(found, v.identity())
	}
	return found
}

// Peek is Get for a caller that needs only metadata. It counts as no read, and fetches nothing.
func (i *Informer) Peek(ctx context.Context, k key) (value any) {
	if i.prepare(ctx, Selection{Namespace: k.Namespace, Name: k.Name}) != nil {
		return nil
	}
	i.mu.RLock()
	v := i.shown(k)
	if v == nil {
		i.mu.RUnlock()
		return nil
	}
	held := v.content
	i.mu.RUnlock()
	value, _ = i.codec.valueOf(v, held)
	return value
}

// MayHave is false if there is known to be no object of a name. It never waits.
func (i *Informer) MayHave(k key) bool {
	if !i.config.Resource.Namespaced {
		k.Namespace = ""
	}
	i.mu.RLock()
	defer i.mu.RUnlock()
	return !i.synced || i.shown(k) != nil || i.misfits[k] != nil
}

func (i *Informer) prepare(ctx context.Context, s Selection) error {
	i.mu.RLock()
	plain := i.plain() && i.hasIndexes(s.Keys)
	i.mu.RUnlock()
	if plain {
		return nil
	}

	i.mu.Lock()
	defer i.unlock()
	for at, k := range s.Keys {
		if i.indexNamed(k.Index) == nil {
			return &missingIndexError{k.Index, at}
		}
	}
	if !i.wanted() {
		i.wantedAt = time.Now()
		i.progressed()
	}
	var err error
	if i.await(ctx, func() bool { return i.synced && i.hasIndexes(s.Keys) }) {
		err = i.awaitWrites(ctx, s)
	} else {
		err = apierrors.NewTimeoutError("failed waiting for the "+i.Name()+" to sync", 0)
	}
	if i.removed {
		return ErrRemoved
	}
	return err
}

type missingIndexError struct {
	name string
	// at is its place among a selection's keys.
	at int
}

// Error has client-go's text, which programs match.
func (e *missingIndexError) Error() string { return "Index with name " + e.name + " does not exist" }

// hasIndexes reports whether those of the keys are complete. It needs the mutex.
func (i *Informer) hasIndexes(keys []IndexKey) bool {
	return !slices.ContainsFunc(keys, func(k IndexKey) bool {
		x := i.indexNamed(k.Index)
		return x == nil || x.backfill != nil && !cache.IsDone(x.backfill)
	})
}

// selected needs the mutex.
func (i *Informer) selected(s Selection) iter.Seq[*version] {
	return func(yield func(*version) bool) {
		count := 0
		for v := range i.candidates(s) {
			if v == nil || !s.mayHave(v.key) || !s.matches(v.labels) || !v.hasKeys(s.Keys) {
				continue
			}
			if count++; !yield(v) || count == s.Limit {
				return
			}
		}
	}
}

// preferringWhole is selected, but reaches a limit with as few dropped objects as it can. Otherwise
// a read would choose other ones after each fill. It needs the mutex.
func (i *Informer) preferringWhole(s Selection) iter.Seq[*version] {
	limit := s.Limit
	if limit <= 0 || !i.codec.drops {
		return i.selected(s)
	}
	s.Limit = 0
	var whole, dropped []*version
	for v := range i.selected(s) {
		if v.dropped {
			dropped = append(dropped, v)
		} else if whole = append(whole, v); len(whole) == limit {
			break
		}
	}
	return slices.Values(append(whole, dropped[:min(len(dropped), limit-len(whole))]...))
}

func (i *Informer) candidates(s Selection) iter.Seq[*version] {
	switch {
	case s.Name != "":
		return slices.Values([]*version{i.shown(key{Namespace: s.Namespace, Name: s.Name})})
	case len(s.Keys) == 0:
		return i.shownIn(s.Namespace)
	}
	var members []*version
	if x := i.indexNamed(s.Keys[0].Index); x != nil && x.byValue[s.Keys[0].Value] != nil {
		members = x.byValue[s.Keys[0].Value].members
	}
	return slices.Values(members)
}

func (i *Informer) collect(s Selection) (found []reference, dropped []*version, misfit error) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	now := i.sweeps.Load()
	for v := range i.preferringWhole(s) {
		if i.misfits[v.key] != nil {
			continue
		}
		if v.noteRead(now); v.dropped {
			dropped = append(dropped, v)
		}
		found = append(found, reference{v, v.content})
	}
	for k, m := range i.misfits {
		if s.mayHave(k) && s.matches(m.labels) {
			misfit = m.err
		}
	}
	return found, dropped, misfit
}

// decodeAll leaves the objects decoded, for the next read.
func (i *Informer) decodeAll(found []reference) ([]any, error) {
	values, unpacked := make([]any, len(found)), false
	for n, r := range found {
		var err error
		if values[n], err = i.codec.valueOf(r.version, r.whole); err != nil {
			return nil, err
		}
		unpacked = unpacked || r.whole.decoded == nil
	}
	if unpacked {
		i.mu.Lock()
		defer i.unlock()
		for n, r := range found {
			if r.content.decoded == nil {
				r.restore(&content{decoded: values[n]})
				i.index(r.version, r.content)
			}
		}
	}
	return values, nil
}
