package informers_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

const (
	// An object's colour changes, and its shelf follows from its name.
	colourLabel, shelfLabel = "colour", "shelf"
	shelves                 = 16

	// A barrier is an object that every selector matches. There is one for each kind and namespace.
	barrierName = "barrier"
)

var colours = []string{"red", "red", "blue", "blue", "green"}

// A writer makes the writes of one round. The seed decides them all.
type writer struct {
	t          *testing.T
	rand       *rand.Rand
	scheme     *runtime.Scheme
	admin      client.Client
	namespaces [3]string
	// barriers holds the last version of each.
	barriers map[*kind]map[client.ObjectKey]client.Object
}

func newWriter(t *testing.T, seed uint64) *writer {
	w := &writer{t: t, rand: rand.New(rand.NewPCG(seed, 0)), scheme: runtime.NewScheme(), barriers: map[*kind]map[client.ObjectKey]client.Object{}}
	must(t, clientgoscheme.AddToScheme(w.scheme))
	w.scheme.AddKnownTypes(widgets.gvk.GroupVersion(), &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(w.scheme, widgets.gvk.GroupVersion())
	env.InstallDefinitions(t, widgetCRD.Definition(), gadgetCRD.Definition())
	for i := range w.namespaces {
		w.namespaces[i] = env.Namespace(t)
	}
	var err error
	w.admin, err = client.New(env.Config(), client.Options{Scheme: w.scheme})
	must(t, err)
	t.Cleanup(w.clear)

	var creations errgroup.Group
	creations.SetLimit(4)
	for _, k := range kinds {
		for i := range k.count {
			o := w.newObject(k, i)
			creations.Go(func() error { return w.admin.Create(t.Context(), o) })
		}
		w.barriers[k] = map[client.ObjectKey]client.Object{}
		for i := range w.namespaces {
			o := k.written().object()
			o.SetNamespace(w.key(k, i).Namespace)
			o.SetName(barrierName)
			o.SetLabels(map[string]string{colourLabel: "red"})
			setContent(o, w.data(8))
			w.barriers[k][client.ObjectKeyFromObject(o)] = o
		}
		for _, o := range w.barriers[k] {
			must(t, w.admin.Create(t.Context(), o))
		}
	}
	must(t, creations.Wait())
	return w
}

// clear leaves nothing for the next round's informers to find.
func (w *writer) clear() {
	ctx := context.WithoutCancel(w.t.Context())
	for _, k := range kinds {
		all := k.as(metadata).list()
		must(w.t, w.admin.List(ctx, all, client.HasLabels{colourLabel}))
		must(w.t, meta.EachListItem(all, func(item runtime.Object) error {
			o := item.(client.Object)
			o.GetObjectKind().SetGroupVersionKind(k.gvk)
			if len(o.GetFinalizers()) > 0 {
				must(w.t, w.admin.Patch(ctx, o, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`))))
			}
			return client.IgnoreNotFound(w.admin.Delete(ctx, o))
		}))
	}
	env.RemoveCRD(w.t, widgetCRD)
	env.RemoveCRD(w.t, gadgetCRD)
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

// key gives the same names in each namespace.
func (w *writer) key(k *kind, i int) client.ObjectKey {
	if k.clusterScoped {
		return client.ObjectKey{Name: fmt.Sprint("object-", i)}
	}
	return client.ObjectKey{Namespace: w.namespaces[i%len(w.namespaces)], Name: fmt.Sprint("object-", i/len(w.namespaces))}
}

// data cannot be compressed.
func (w *writer) data(size int) []byte {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], w.rand.Uint64())
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(data) // it cannot fail
	return data
}

func (w *writer) setContent(k *kind, o client.Object) {
	size := 100
	if k.large && w.rand.IntN(8) > 0 {
		size = largeData
	}
	setContent(o, w.data(size))
}

func (w *writer) newObject(k *kind, i int) client.Object {
	o, key := k.written().object(), w.key(k, i)
	o.SetNamespace(key.Namespace)
	o.SetName(key.Name)
	o.SetLabels(map[string]string{colourLabel: pick(w.rand, colours), shelfLabel: strconv.Itoa(i % shelves)})
	if w.rand.IntN(8) == 0 {
		o.SetFinalizers([]string{"example.com/hold"})
	}
	if k.large && w.rand.IntN(5) == 0 {
		o.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(&metav1.ObjectMeta{Name: key.Name, UID: "owner"}, widgets.gvk)})
	}
	if k.large && w.rand.IntN(4) == 0 {
		o.SetAnnotations(map[string]string{corev1.LastAppliedConfigAnnotation: fmt.Sprintf("%x", w.data(100)), "applied-by": "kubectl"})
	}
	if secret, ok := o.(*corev1.Secret); ok && w.rand.IntN(8) == 0 {
		secret.Type = "example.com/other"
	}
	w.setContent(k, o)
	return o
}

// churn makes random writes, each with one of the clients. A third go to a few names, so
// that those change again and again.
func (w *writer) churn(count int, clients ...client.Client) {
	for range count {
		k := pick(w.rand, append([]*kind{secrets, secrets, configMaps, configMaps}, kinds...))
		i := w.rand.IntN(k.count)
		if w.rand.IntN(3) == 0 {
			i %= 3
		}
		must(w.t, w.write(k, i, pick(w.rand, append([]client.Client{w.admin}, clients...))))
	}
}

func (w *writer) write(k *kind, i int, c client.Client) error {
	ctx, o := w.t.Context(), k.written().object()
	if err := w.admin.Get(ctx, w.key(k, i), o); apierrors.IsNotFound(err) {
		return c.Create(ctx, w.newObject(k, i))
	} else if err != nil {
		return err
	}
	pod, isPod := o.(*corev1.Pod)
	switch roll := w.rand.IntN(12); {
	case o.GetDeletionTimestamp() != nil:
		o.SetFinalizers(nil)
	case roll < 3:
		if err := c.Delete(ctx, o); err != nil || roll > 0 || len(o.GetFinalizers()) > 0 {
			return err
		}
		return c.Create(ctx, w.newObject(k, i))
	case roll < 5:
		o.SetLabels(map[string]string{colourLabel: pick(w.rand, colours), shelfLabel: o.GetLabels()[shelfLabel]})
	case roll < 6:
		o.SetAnnotations(map[string]string{"touched": strconv.Itoa(w.rand.Int())})
	case roll < 10 && isPod:
		pod.Status.Phase = pick(w.rand, []corev1.PodPhase{corev1.PodPending, corev1.PodRunning})
		return c.Status().Update(ctx, pod)
	default:
		w.setContent(k, o)
	}
	return c.Update(ctx, o)
}

// raiseBarriers writes each. An informer that has had those writes has had all before them.
func (w *writer) raiseBarriers() {
	for _, k := range kinds {
		for _, o := range w.barriers[k] {
			o.SetAnnotations(map[string]string{"after": o.GetResourceVersion()})
			must(w.t, w.admin.Update(w.t.Context(), o))
		}
	}
}

// awaitServersCache returns once the server's own cache has the barriers, so that every
// initial state from then on is the same.
func (w *writer) awaitServersCache() {
	for _, k := range kinds {
		testenv.Eventually(w.t, func() error {
			cached := &metav1.PartialObjectMetadataList{}
			cached.SetGroupVersionKind(k.gvk)
			err := w.admin.List(w.t.Context(), cached, client.MatchingFields{metav1.ObjectNameField: barrierName}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
			for _, o := range cached.Items {
				if o.ResourceVersion != w.barriers[k][client.ObjectKeyFromObject(&o)].GetResourceVersion() {
					return fmt.Errorf("the server's cache of %s is behind", k.gvk.Kind)
				}
			}
			return err
		})
	}
}

// nextVersion moves the server's version on with a write that no informer follows.
func (w *writer) nextVersion() string {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: env.Name("version")}}
	must(w.t, w.admin.Create(w.t.Context(), namespace))
	return namespace.ResourceVersion
}
