package tracker_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A read is the body of a pass. It sums up what it saw as text.
type read func(context.Context) (string, error)

type observer struct {
	rig   *rig
	key   types.NamespacedName
	wakes atomic.Int64

	mu      sync.Mutex
	read    read
	passes  int
	value   string
	err     error
	reasons map[string]bool // of every error since the last mark
	marked  int64           // wakes at the last mark
}

// observe adds an observer in a namespace, and queues its first pass.
func (r *rig) observe(namespace string, read read) *observer {
	o := &observer{rig: r, key: types.NamespacedName{Namespace: namespace, Name: env.Name("observer")}, reasons: map[string]bool{}}
	r.mu.Lock()
	r.observers[o.key] = o
	r.mu.Unlock()
	o.retarget(read)
	return o
}

// retarget is an edit of the observer's spec.
func (o *observer) retarget(read read) {
	o.mu.Lock()
	o.read = read
	o.mu.Unlock()
	o.rig.queue.Add(o.key)
}

// forget is the deletion of the observer.
func (o *observer) forget() {
	o.rig.mu.Lock()
	delete(o.rig.observers, o.key)
	o.rig.mu.Unlock()
	o.rig.queue.Add(o.key)
}

func (o *observer) pass() {
	o.mu.Lock()
	read := o.read
	o.mu.Unlock()

	var value string
	err := o.rig.tracker.Observe(context.Background(), o.key, func(ctx context.Context) (err error) {
		value, err = read(ctx)
		return err
	})

	o.mu.Lock()
	defer o.mu.Unlock()
	o.passes++
	o.value, o.err = value, err
	if err != nil {
		o.reasons[tracker.Reason(err)] = true
	}
}

func (o *observer) answer() (string, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.passes == 0 {
		return "", errors.New("no pass has run")
	}
	return o.value, o.err
}

// sees waits until the latest pass read want.
func (o *observer) sees(want string) *observer {
	o.rig.t.Helper()
	testenv.Eventually(o.rig.t, func() error {
		got, err := o.answer()
		if err != nil {
			return fmt.Errorf("%v: want %q, got %w", o.key, want, err)
		}
		return equal(o.key.String(), got, want)
	})
	return o
}

var sentinels = map[string]error{
	"Pending": duck.ErrPending, "UnknownKind": duck.ErrUnknownKind, "Forbidden": duck.ErrForbidden,
	"Unavailable": duck.ErrUnavailable, "Misfit": duck.ErrMisfit, "Refused": duck.ErrRefused,
	"InvalidReference": tracker.ErrInvalidReference, "FieldMissing": tracker.ErrFieldMissing,
}

// fails waits until the latest pass failed for the reason, with an error that
// holds each of parts and is of that class alone.
func (o *observer) fails(reason string, parts ...string) *observer {
	t := o.rig.t
	t.Helper()
	testenv.Eventually(t, func() error {
		value, err := o.answer()
		if got := tracker.Reason(err); got != reason {
			return fmt.Errorf("%v: want %s, got %q and error %s", o.key, reason, value, fmt.Sprint(err))
		}
		check(t, equal(fmt.Sprintf("IsNotFound(%v)", err), apierrors.IsNotFound(err), reason == "NotFound"))
		for name, sentinel := range sentinels {
			check(t, equal(fmt.Sprintf("errors.Is(%v, Err%s)", err, name), errors.Is(err, sentinel), name == reason))
		}
		return mentions(err, parts...)
	})
	return o
}

// mark starts the period that wokenSinceMark and failedOnlyFor look at.
func (o *observer) mark() *observer {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.marked = o.wakes.Load()
	clear(o.reasons)
	return o
}

// wokenSinceMark does not wait. To show that a change woke nobody, first wait
// for a later change on the same watch.
func (o *observer) wokenSinceMark(want int) {
	o.rig.t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	if got := int(o.wakes.Load() - o.marked); got != want {
		explanation, _ := o.rig.tracker.Explain(o.key)
		o.rig.t.Fatalf("%v was woken %d times, want %d:\n%s", o.key, got, want, last(explanation.Wakes))
	}
}

func (o *observer) failedOnlyFor(allowed ...string) {
	o.rig.t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, reason := range slices.Sorted(maps.Keys(o.reasons)) {
		if !slices.Contains(allowed, reason) {
			o.rig.t.Fatalf("%v got %s, want no error but %q", o.key, reason, allowed)
		}
	}
}

// widget is a duck type with no metadata.
type widget struct {
	Spec struct {
		Value string `json:"value"`
	} `json:"spec"`
}

type namedWidget struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	widget
}

func get[R tracker.Ref](ref R) read {
	return func(ctx context.Context) (string, error) {
		w, err := tracker.Get[widget](ctx, ref)
		if err != nil {
			return "", err
		}
		return w.Spec.Value, nil
	}
}

func getUnstructured(ref tracker.Reference) read {
	return func(ctx context.Context) (string, error) {
		u, err := tracker.Get[unstructured.Unstructured](ctx, ref)
		if err != nil {
			return "", err
		}
		return valueOf(u), nil
	}
}

func field(ref tracker.Reference, path string) read {
	return func(ctx context.Context) (string, error) {
		value, err := tracker.Field(ctx, ref, path)
		return fmt.Sprint(value), err
	}
}

// list sums up as "a=1 b=2".
func list(ref tracker.Reference) read {
	return func(ctx context.Context) (string, error) {
		widgets, err := tracker.List[namedWidget](ctx, ref)
		var pairs []string
		for _, w := range widgets {
			pairs = append(pairs, w.Metadata.Name+"="+w.Spec.Value)
		}
		return strings.Join(pairs, " "), err
	}
}

// track reads as the administrator, past the factory, so it is up to date only
// if Track wakes it. It sees "" where there is no object.
func track(ref tracker.Reference, w widgets) read {
	return func(ctx context.Context) (string, error) {
		if err := tracker.Track(ctx, ref); err != nil {
			return "", err
		}
		u, err := w.client().Get(ctx, ref.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		return valueOf(u), nil
	}
}

// shapes are the three ways to follow one widget's value.
var shapes = map[string]func(widgets, string) read{
	"metadata": func(w widgets, name string) read { return track(w.ref(name), w) },
	"struct":   func(w widgets, name string) read { return get(w.ref(name)) },
	"field":    func(w widgets, name string) read { return field(w.ref(name), ".spec.value") },
}

// watchesOfAName is how many watches all of shapes take: one of whole objects, and
// one of metadata.
const watchesOfAName = 2

// tracks waits until the observer's one reference is in a state. For Track it
// is the only way to tell.
func (o *observer) tracks(state string) *observer {
	o.rig.t.Helper()
	testenv.Eventually(o.rig.t, func() error {
		explanation, _ := o.rig.tracker.Explain(o.key)
		if len(explanation.References) != 1 || explanation.References[0].State != state {
			return fmt.Errorf("%v has references %+v, want one that is %s", o.key, explanation.References, state)
		}
		return nil
	})
	return o
}

// follow adds an observer of a widget in a shape, and waits until it has the
// value and the wake of the first sync is behind it.
func (r *rig) follow(shape string, w widgets, name, value string) *observer {
	r.t.Helper()
	o := r.observe(w.namespace, shapes[shape](w, name)).sees(value)
	if shape == "metadata" {
		o.tracks(map[bool]string{true: "NotFound", false: "Live"}[value == ""])
		testenv.Eventually(r.t, func() error { return atLeast("wakes", int(o.wakes.Load()), 1) })
	}
	return o.mark()
}
