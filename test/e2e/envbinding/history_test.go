package envbinding_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
)

// A history is every write to a namespace's bindings, Deployments and
// ConfigMaps. They share one etcd, whose revisions put them in one order.
type history struct {
	mu     sync.Mutex
	writes []write
}

type write struct {
	*unstructured.Unstructured

	revision int
	deleted  bool
	// seen is no earlier than the write.
	seen time.Time
}

func recordHistory(t *testing.T, namespace string) *history {
	t.Helper()
	h := &history{}
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	for _, resource := range []schema.GroupVersionResource{bindingResource, deploymentResource, configMapResource} {
		client := env.Dynamic.Resource(resource).Namespace(namespace)
		list, err := client.List(t.Context(), metav1.ListOptions{})
		check(t, err)
		watcher, err := watchtools.NewRetryWatcherWithContext(t.Context(), list.GetResourceVersion(), &cache.ListWatch{WatchFuncWithContext: client.Watch})
		check(t, err)
		readers.Go(func() {
			for event := range watcher.ResultChan() {
				object, ok := event.Object.(*unstructured.Unstructured)
				if !ok {
					t.Errorf("the history of %s has a gap: %v", resource.Resource, event.Object)
					return
				}
				revision, err := strconv.Atoi(object.GetResourceVersion())
				if err != nil {
					t.Error(err)
				}
				h.mu.Lock()
				h.writes = append(h.writes, write{object, revision, event.Type == watch.Deleted, time.Now()})
				h.mu.Unlock()
			}
		})
	}
	return h
}

// complete writes a marker of each kind, and returns all that came before.
func (h *history) complete(s *shop) []write {
	const marker = "marker"
	s.bind(marker, named("nothing"), field("X", databases, "nothing", ".kind"))
	_, err := s.deployments.Create(s.ctx, shipped.Deployment(marker), metav1.CreateOptions{})
	check(s.t, err)
	_, err = s.configMaps.Create(s.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: marker}}, metav1.CreateOptions{})
	check(s.t, err)

	var writes []write
	testenv.Eventually(s.t, func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		writes = slices.Clone(h.writes)
		kinds := sets.New[string]()
		for _, w := range writes {
			if w.GetName() == marker {
				kinds.Insert(w.GetKind())
			}
		}
		if kinds.Len() < 3 {
			return fmt.Errorf("only %v have caught up", sets.List(kinds))
		}
		return nil
	})
	slices.SortFunc(writes, func(a, b write) int { return cmp.Compare(a.revision, b.revision) })
	return writes
}

// checkDeletions replays the history. No Deployment may ever use a ConfigMap that
// does not exist. While its binding lives, a ConfigMap may go only retainFor after
// a request that came after its last use.
func (h *history) checkDeletions(s *shop, retainFor time.Duration) (expired, finalized int) {
	t := s.t
	type deletion struct {
		RequestedAt time.Time `json:"requestedAt"`
		revision    int
	}
	var (
		exists    = sets.New[string]()
		uses      = map[string]sets.Set[string]{} // by Deployment
		lastUse   = map[string]int{}
		requested = map[string]deletion{}
		dying     = sets.New[types.UID]()
	)
	for _, w := range h.complete(s) {
		name := w.GetName()
		switch w.GetKind() {
		case "EnvBinding":
			if w.GetDeletionTimestamp() != nil {
				dying.Insert(w.GetUID())
			}
		case "Deployment":
			for configMap := range uses[name] {
				lastUse[configMap] = w.revision
			}
			var deployment appsv1.Deployment
			check(t, runtime.DefaultUnstructuredConverter.FromUnstructured(w.Object, &deployment))
			uses[name] = sets.New(shipped.ConfigMaps(deployment.Spec.Template.Spec.Containers[0])...)
		case "ConfigMap":
			exists.Insert(name)
			var d deletion
			if text, ok := w.GetAnnotations()[childKey]; ok {
				check(t, json.Unmarshal([]byte(text), &d))
			}
			if !d.RequestedAt.Equal(requested[name].RequestedAt) {
				requested[name] = deletion{d.RequestedAt, w.revision}
			}
			if !w.deleted {
				break
			}
			exists.Delete(name)
			if dying.Has(metav1.GetControllerOf(w).UID) {
				finalized++
				break
			}
			expired++
			if d.RequestedAt.IsZero() || requested[name].revision < lastUse[name] || w.seen.Sub(d.RequestedAt) < retainFor {
				t.Errorf("%s went early, by %v: it was last used at revision %d, and the request was %+v", name, w.seen, lastUse[name], requested[name])
			}
		}
		for deployment, used := range uses {
			if missing := used.Difference(exists); missing.Len() > 0 {
				t.Fatalf("at revision %d, %s uses %v, which does not exist", w.revision, deployment, sets.List(missing))
			}
		}
	}
	return expired, finalized
}
