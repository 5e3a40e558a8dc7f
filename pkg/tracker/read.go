package tracker

import (
	"context"
	"fmt"
	"strings"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// Track wakes the observer on any change to the object, or to the objects
// selected, and keeps only their metadata. Within a pass it fails only for an
// invalid or refused reference, or while a ReferenceGrant is pending. Any other
// trouble wakes the observer when it begins and ends.
func Track[R Ref](ctx context.Context, ref R) error {
	subscription, err := subscribe(ctx, referenceOf(ref), oneOrMany, shape.Metadata)
	if err == nil {
		err = rejection(subscription)
	}
	return failure.Tracked(err)
}

// rejection returns the subscription's error if it is one that Track reports.
func rejection(subscription source.Subscription) error {
	err := subscription.Err()
	if reason := failure.ReasonOf(err); reason == failure.InvalidReference || reason == failure.Refused {
		return err
	}
	return nil
}

// Get returns the object as a T, and wakes the observer when that changes. T is
// any struct that JSON decodes into, with or without ObjectMeta, or
// unstructured.Unstructured. The result is shared, as a lister's is: do not
// modify it.
//
// Other operators fill the standard fields of a status loosely. A value that has one clear
// meaning is read into the type that T has for it, and any other is duck.ErrMisfit:
//
//   - observedGeneration, in the status or a condition, may be "1", 1.0, or "" for none.
//   - conditions may be one condition that is not in a list, or a map by type.
//   - A condition's status may be true or false, and for a ConditionStatus "true" or "TRUE". Any
//     other value that is not a string is Unknown, if the condition stands beside Ready.
//   - Its reason, message and severity, and the values of annotations, may be any value, which
//     is read as JSON text.
//   - Its times may be in Go's and HTTP's formats, or Unix seconds or milliseconds. One with no
//     zone, or with no clear meaning, is left unset.
//   - address, and each of addresses, may be a bare URL. caCerts fills Knative's CACerts.
//
// The client of ctrlruntime.NewManager makes none of these allowances, since its objects may be
// written back.
func Get[T any, R Ref](ctx context.Context, ref R) (*T, error) {
	s, err := shape.Struct[T]()
	if err != nil {
		return nil, readError(ctx, err)
	}
	value, err := read(ctx, referenceOf(ref), s)
	typed, _ := value.(*T) // nil on error
	return typed, err
}

// Field returns what a path matches in the object, and wakes the observer when
// that changes. The path is the JSONPath of a CRD's printer columns, without
// recursive descent:
//
//	.status.conditions[?(@.type=="Ready")].status
//
// No match, or null, is ErrFieldMissing, and several matches give a []any. The types are those of
// unstructured.Unstructured. The result is shared: do not modify it.
//
// All of these read the key tls.crt:
//
//	.data.tls\.crt   {.data['tls\.crt']}   $.data['tls.crt']              as in kubectl
//	.data."tls.crt"  .data["tls.crt"]      {{ index .data "tls.crt" }}    as in jq and Helm
//	data.[tls.crt]   data[tls.crt]                                        as in kustomize, Flux and Crossplane
//	/data/tls.crt                                                         as in a JSON patch
//	.data.tls.crt                                                         as people type it
//
// The third group's containers.0.image and containers.[name=app].image work too. kubectl's reading
// of a path comes first, and the others apply only if that matches nothing. So on an object that
// has both tls: {crt: …} and tls.crt, .data['tls.crt'] gives the nested one, and .data["tls.crt"]
// the other. If unquoted dots lead to several values, the read is duck.ErrMisfit and asks for quotes.
//
// A path has at most 1 KiB. It is also duck.ErrMisfit if it matches the same values again and again:
// its matches may exceed the part of the object that it reads by 1,024 values and 64 KiB, and it may
// visit each of those eight times.
func Field[R Ref](ctx context.Context, ref R, path string) (any, error) {
	s, err := shape.Field(path)
	if err != nil {
		return nil, readError(ctx, err)
	}
	return read(ctx, referenceOf(ref), s)
}

// List returns the objects that a selector matches, as Get would, sorted by
// namespace and name. If some do not fit T, it returns the rest together with a
// duck.ErrMisfit that names them.
func List[T any](ctx context.Context, ref Reference) ([]*T, error) {
	s, err := shape.Struct[T]()
	if err != nil {
		return nil, readError(ctx, err)
	}
	objects, err := look(ctx, referenceOf(ref), many, s, source.Subscription.List)
	if err != nil {
		return nil, readError(ctx, err)
	}
	values, err := valuesOf[T](objects)
	return values, readError(ctx, err)
}

// readError returns the error of a tracked read of data, which may be nil, as its caller gets it.
func readError(ctx context.Context, err error) error {
	return source.NoteRead(ctx, failure.Tracked(err))
}

func subscribe(ctx context.Context, ref reference, want arity, s shape.Shape) (source.Subscription, error) {
	p := passOf(ctx)
	if p == nil {
		return nil, source.ErrNoPass
	}
	t, target := p.observer.tracker, source.TargetOf(ctx)
	q, err := t.admit(p.Observer(), target, ref, want)
	if err != nil {
		return nil, err
	}
	if q.Shape = s; s == shape.Metadata {
		q.Kind.Version = ""
	} else { // it returns data, as Track does not
		q.ClusterScopedOnly = t.confines(p.Observer(), target, q.Namespace)
	}
	err = t.checkGrants(ctx, p.Observer(), q, func(grants source.Query) ([]*shape.Object, error) {
		subscription, err := p.depend(grants, t.wait > 0)
		if err == nil && t.wait > 0 {
			t.awaitAnswer(ctx, subscription)
		}
		return listOf(subscription, err)
	})
	if err == nil {
		q.From, err = connect(ctx, p.Observer())
	}
	if err != nil {
		return nil, err
	}
	return p.depend(q, t.wait > 0 && s != shape.Metadata) // Track has no answer to wait for
}

// look subscribes and reads, and waits first if the tracker is to.
func look[T any](ctx context.Context, ref reference, want arity, s shape.Shape, read func(source.Subscription) (T, error)) (result T, err error) {
	subscription, err := subscribe(ctx, ref, want, s)
	if err != nil {
		return result, err
	}
	o := passOf(ctx).observer
	if o.tracker.wait > 0 {
		o.tracker.awaitAnswer(ctx, subscription)
	}
	if result, err = read(subscription); err != nil {
		err = withNames(err, o.Observer(), subscription.Query())
	}
	return result, err
}

func read(ctx context.Context, ref reference, s shape.Shape) (any, error) {
	object, err := look(ctx, ref, one, s, func(s source.Subscription) (*shape.Object, error) { return s.Get("", "") })
	if err == nil {
		err = ref.checkUID(object)
	}
	if err != nil {
		return nil, readError(ctx, err)
	}
	return object.Value, readError(ctx, object.Err)
}

// maxMisfitsNamed keeps the error short enough for a condition's message.
const maxMisfitsNamed = 10

func valuesOf[T any](objects []*shape.Object) ([]*T, error) {
	values := make([]*T, 0, len(objects))
	var named []string
	for _, o := range objects {
		if value, fits := o.Value.(*T); fits {
			values = append(values, value)
		} else if len(named) < maxMisfitsNamed {
			named = append(named, o.Err.Error())
		}
	}
	misfits := len(objects) - len(values)
	if misfits == 0 {
		return values, nil
	}
	if misfits > len(named) {
		named = append(named, fmt.Sprintf("and %d more", misfits-len(named)))
	}
	return values, failure.New(failure.Misfit, "%s", strings.Join(named, "; "))
}
