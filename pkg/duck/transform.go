package duck

import (
	"fmt"
	"reflect"
	"runtime"
	"sync"
	"weak"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// Transform returns a transform for a client-go informer of your own, which
// applies convert exactly once to each object.
//
// An informer that streams its initial state passes each object through its
// transform twice. A transform that fails the second time, as one that changes
// the type does, makes the informer fall back to a full LIST without a word.
//
// convert may change its argument and return it. The result is given the
// argument's namespace, name, UID and resourceVersion, which the informer
// depends on. An error keeps the whole informer from syncing, so prefer to
// record a bad object's fault in the result.
func Transform[In, Out any, I interface {
	*In
	metav1.Object
}, O interface {
	*Out
	metav1.Object
}](convert func(I) (O, error)) cache.TransformFunc {
	// A result is known by its type, unless that is the argument's too.
	var results *weakSet[Out]
	if reflect.TypeFor[In]() == reflect.TypeFor[Out]() {
		results = &weakSet[Out]{}
	}
	return func(object any) (any, error) {
		if out, ok := object.(O); ok && (results == nil || results.has(out)) {
			return out, nil
		}
		in, ok := object.(I)
		if !ok || in == nil {
			return nil, fmt.Errorf("the transform takes a non-nil %T, and the informer gave it %T", in, object)
		}
		namespace, name, uid, version := in.GetNamespace(), in.GetName(), in.GetUID(), in.GetResourceVersion()
		out, err := convert(in)
		if err != nil {
			return nil, fmt.Errorf("transforming %q: %w", cache.NewObjectName(namespace, name), err)
		}
		if out == nil {
			return nil, fmt.Errorf("transforming %q: the result is nil, and a transform cannot drop objects", cache.NewObjectName(namespace, name))
		}
		out.SetNamespace(namespace)
		out.SetName(name)
		out.SetUID(uid)
		out.SetResourceVersion(version)
		if results != nil {
			results.add(out)
		}
		return out, nil
	}
}

// A weakSet holds pointers for as long as something else does.
type weakSet[T any] struct{ members sync.Map }

func (s *weakSet[T]) add(p *T) {
	key := weak.Make(p)
	s.members.Store(key, struct{}{})
	runtime.AddCleanup(p, func(key weak.Pointer[T]) { s.members.Delete(key) }, key)
}

func (s *weakSet[T]) has(p *T) bool {
	_, ok := s.members.Load(weak.Make(p))
	return ok
}
