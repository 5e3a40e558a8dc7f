package ctrlruntime

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// oneObject is an informer that has the reconciled object, or not.
type oneObject struct{ gone bool }

func (o *oneObject) Lacks(types.NamespacedName) bool         { return o.gone }
func (*oneObject) Cached(types.NamespacedName) metav1.Object { return nil }

func TestReferencesLastOnlyWhileTheirObjectExistsOrItsPassIsUnfinished(t *testing.T) {
	for steps, want := range map[string]struct{ kept, woken bool }{
		"begin read end":                               {kept: true},
		"begin read end go deleted":                    {},
		"begin read end go tombstone":                  {},
		"go deleted begin read end":                    {},
		"begin read go deleted":                        {kept: true},
		"begin read go deleted end":                    {},
		"go begin read pending deleted":                {kept: true},
		"go begin read pending deleted begin read end": {},
		// It has been created again by the time that its deletion is heard of.
		"begin read end deleted added": {kept: true},
		// The informer was behind that of For, so the object was new and not gone.
		"go begin read end come added": {woken: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, _ := duckfake.With(t.Context())
			work, objects := priorityqueue.New[reconcile.Request](""), &oneObject{}
			defer work.ShutDown()
			h := &host{
				tracker: tracker.New(ctx, func(types.NamespacedName) {}), queue: newQueue(work), objects: objects,
				unfinished: sets.New[types.NamespacedName](), released: lru.New(maxReleased),
			}
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
			key := client.ObjectKeyFromObject(pod)
			actions := map[string]func(){
				"begin": func() { h.beginPass(key) },
				"read": func() {
					if err := h.tracker.Observe(ctx, key, func(ctx context.Context) error {
						return tracker.Track(ctx, corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Name: "key"})
					}); err != nil {
						t.Fatal(err)
					}
				},
				"end":       func() { h.endPass(key, false) },
				"pending":   func() { h.endPass(key, true) },
				"go":        func() { objects.gone = true },
				"come":      func() { objects.gone = false },
				"added":     func() { h.OnAdd(pod, false) },
				"deleted":   func() { h.OnDelete(pod) },
				"tombstone": func() { h.OnDelete(toolscache.DeletedFinalStateUnknown{Obj: pod}) },
			}
			for step := range strings.FieldsSeq(steps) {
				actions[step]()
			}
			synctest.Wait()
			if _, kept := h.tracker.Explain(key); kept != want.kept || (work.Len() > 0) != want.woken {
				t.Errorf("%s: kept is %v with %d wakes, want %+v", steps, kept, work.Len(), want)
			}
		})
	}
}
