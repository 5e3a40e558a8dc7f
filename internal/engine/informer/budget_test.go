package informer_test

import (
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
)

func TestAnObjectIsDecodedUntilNobodyHasReadItForTenMinutes(t *testing.T) {
	inBubble(t, 3, small, func(_ *testing.T, r *rig) {
		r.start()
		r.wantHeld(0, 3, 0)
		r.wantGet(name(0), r.current(name(0)))
		r.wantGet(name(1), r.current(name(1)))
		pass(5 * time.Minute)
		r.server.put(name(0), small) // a change is no read
		r.wantGet(name(1), r.current(name(1)))
		pass(5 * time.Minute)
		r.wantHeld(2, 1, 0)
		pass(time.Minute)
		r.wantHeld(1, 2, 0)
		pass(5 * time.Minute)
		r.wantHeld(0, 3, 0)
		r.wantGet(name(0), r.current(name(0)))
		r.wantTraffic(traffic{objects: 1})
	})
}

func TestTheLargestAreDroppedFirstAndControlledOnesLast(t *testing.T) {
	inBubble(t, 4, large, func(_ *testing.T, r *rig) {
		r.config.Reconciled = func(gk schema.GroupKind) bool { return gk.Kind == "Shop" }
		controlled := r.server.put(name(4), 2*large, func(it *item) { it.controlled = true })
		largest, tiny := r.server.put(name(5), large+1000), r.server.put(name(6), small)
		r.start()
		r.wantHeld(0, 5, 2)
		r.wantGet(controlled.key, controlled)
		r.wantGet(tiny.key, tiny)
		r.wantTraffic(traffic{})
		r.wantGet(largest.key, largest)
		r.wantGet(largest.key, largest)
		r.wantTraffic(traffic{byName: 1, objects: 1})
	})
}

func TestAnObjectThatKeepsChangingIsFetchedOnce(t *testing.T) {
	inBubble(t, 10, large, func(_ *testing.T, r *rig) {
		h, k := r.start(), r.aDropped()
		for range 5 {
			r.server.put(k, large)
			pass(50 * time.Second)
		}
		h.wantCurrent()
		r.wantTraffic(traffic{byName: 1, objects: 6})
		pass(2 * time.Minute)
		r.wantHeld(0, 5, 5)
	})
}

func TestNothingIsDroppedWhileTheServerCouldNotGiveItBack(t *testing.T) {
	for title, fail := range map[string]func(*server){
		"an outage":            (*server).goDown,
		"rights are withdrawn": func(s *server) { s.refuse(errForbidden, "list", "watch") },
		"an outage while polling": func(s *server) {
			s.refuse(errForbidden, "watch")
			pass(7 * time.Minute)
			s.goDown()
		},
	} {
		t.Run(title, func(t *testing.T) {
			inBubble(t, 10, large, func(t *testing.T, r *rig) {
				r.start()
				must(r.List(t.Context(), informer.Selection{}))
				pass(2 * time.Minute)
				fail(r.server)
				pass(time.Hour)
				r.wantHeld(10, 0, 0)
				r.wantGet(name(0), r.current(name(0)))
				r.server.comeUp()
				pass(12 * time.Minute)
				r.wantHeld(0, 5, 5)
			})
		})
	}
}

func TestADroppedObjectIsUnavailableAndNotMissingDuringAnOutage(t *testing.T) {
	inBubble(t, 10, large, func(t *testing.T, r *rig) {
		r.start()
		k := r.aDropped()
		r.server.refuse(apierrors.NewNotFound(secrets.GroupResource(), ""), "list")
		if _, err := r.Get(t.Context(), k); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("the error is %v, want 503", err)
		}
		time.AfterFunc(time.Second, r.server.comeUp)
		r.wantGet(k, r.current(k))
	})
}

// A hidingSecret has a field that no encoding holds.
type hidingSecret struct {
	corev1.Secret `json:",inline"`
	Hidden        bool `json:"-"`
}

func TestOnlyWhatComesBackEqualIsPacked(t *testing.T) {
	for title, c := range map[string]struct {
		of        reflect.Type
		transform func(any) any
		decoded   int
	}{
		"an emptied map": {reflect.TypeFor[corev1.Secret](), func(o any) any { o.(metav1.Object).SetLabels(map[string]string{}); return o }, 0},
		"unstructured":   {reflect.TypeFor[unstructured.Unstructured](), func(o any) any { o.(metav1.Object).SetGeneration(7); return o }, 0},
		"nanoseconds": {reflect.TypeFor[corev1.Secret](), func(o any) any {
			o.(metav1.Object).SetCreationTimestamp(metav1.Unix(1, 1))
			return o
		}, 1},
		"a hidden field": {reflect.TypeFor[hidingSecret](), func(o any) any { o.(*hidingSecret).Hidden = true; return o }, 1},
		"another type":   {reflect.TypeFor[corev1.Secret](), func(o any) any { return o.(metav1.Object).GetName() }, 1},
	} {
		t.Run(title, func(t *testing.T) {
			inBubble(t, 1, small, func(t *testing.T, r *rig) {
				left := make(chan any, 1)
				r.config.Type = c.of
				r.config.Scopes[""] = informer.Scope{Transform: func(o any) (any, error) {
					o = c.transform(o)
					left <- o
					return o, nil
				}}
				r.run()
				want := <-left
				for range 2 {
					pass(12 * time.Minute)
					r.wantHeld(c.decoded, 1-c.decoded, 0)
					liveHeap() // what was last unpacked is now forgotten
					if got := must(r.Get(t.Context(), name(0))); !reflect.DeepEqual(got, want) {
						t.Errorf("Get gives %+v, want %+v", got, want)
					}
				}
			})
		})
	}
}

// Equal objects take next to nothing if a dictionary holds their data.
func TestTheDataOfSecretsIsInNoDictionary(t *testing.T) {
	const objects, size = 200, 2000
	for kind, of := range map[string]reflect.Type{"Secret": reflect.TypeFor[corev1.Secret](), "ConfigMap": reflect.TypeFor[corev1.ConfigMap]()} {
		inBubble(t, 0, 0, func(t *testing.T, r *rig) {
			for n := range objects {
				r.server.put(name(n), size, func(it *item) { it.offset = 0 })
			}
			r.config.Resource, r.config.Type = resourceOf(kind), of
			r.run()
			pass(time.Second)
			r.wantHeld(0, objects, 0)
			if bytes := r.status().Packed.Bytes; (bytes >= objects*size) != (kind == "Secret") {
				t.Errorf("%d equal %ss of %d bytes take %d", objects, kind, size, bytes)
			}
		})
	}
}

func TestUnstructuredSecretsAreDroppedAndComeBack(t *testing.T) {
	inBubble(t, 6, large, func(t *testing.T, r *rig) {
		r.config.Type = reflect.TypeFor[unstructured.Unstructured]()
		r.create()
		must(r.AddMetadataHandler(cache.ResourceEventHandlerFuncs{}))
		r.run()
		pass(time.Second)
		r.wantHeld(0, 3, 3)
		for _, o := range must(r.List(t.Context(), informer.Selection{})) {
			if data, _, _ := unstructured.NestedString(o.(*unstructured.Unstructured).Object, "data", "data"); len(data) < large {
				t.Errorf("an object has %d bytes of data", len(data))
			}
		}
		r.wantHeld(6, 0, 0)
	})
}
