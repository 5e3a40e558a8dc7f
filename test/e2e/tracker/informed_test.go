package tracker_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// There are more Secrets than an informer keeps the data of.
const chaosSecrets, chaosSecretSize = 64, 128 << 10

// informed is a manager that goes through the same faults as the chaos's factory. It has an
// informer of each of the chaos's kinds, and one of Secrets.
type informed struct {
	*chaos
	cache cache.Cache
	stop  func()
	// mark is the label of this test's Secrets.
	mark      labels.Set
	informers []*chaosInformer
	reads     sync.WaitGroup
}

type chaosInformer struct {
	cache.Informer
	// kind is nil for Secrets.
	kind *chaosKind
	list client.ObjectList
	// first is there from the start, and late is replaced by some steps.
	first, late *replay
}

func (c *chaos) newInformed(options ...duck.Option) *informed {
	m := &informed{chaos: c, mark: labels.Set{env.Name("chaos"): ""}}
	c.id.Grant(c.t, "", testenv.Rule(corev1.Resource("secrets")))
	for i := range chaosSecrets {
		m.writeSecret(i)
	}
	ctrl.SetLogger(logr.Discard())
	mgr, err := ctrlruntime.NewManager(c.proxy.Config(c.id.Config()), ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: "0"},
		Cache:   cache.Options{ByObject: map[client.Object]cache.ByObject{&corev1.Secret{}: {Label: m.mark.AsSelector()}}},
	}, options...)
	check(c.t, err)
	m.cache = mgr.GetCache()

	m.inform(nil, &corev1.Secret{}, &corev1.SecretList{})
	for _, k := range c.kinds {
		example, list := &unstructured.Unstructured{}, &unstructured.UnstructuredList{}
		example.SetGroupVersionKind(k.GVK())
		list.SetGroupVersionKind(k.GVK().GroupVersion().WithKind(k.Kind + "List"))
		m.inform(k, example, list)
	}
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := mgr.Start(ctx); err != nil {
			c.t.Errorf("the manager: %v", err)
		}
	})
	m.stop = func() {
		m.reads.Wait()
		cancel()
		running.Wait()
	}
	c.t.Cleanup(m.stop)
	return m
}

func (m *informed) inform(k *chaosKind, example client.Object, list client.ObjectList) {
	informer, err := m.cache.GetInformer(m.t.Context(), example)
	check(m.t, err)
	i := &chaosInformer{Informer: informer, kind: k, list: list}
	i.first, i.late = m.newReplay(i), m.newReplay(i)
	m.informers = append(m.informers, i)
}

func (m *informed) replaceHandler() {
	i := pick(m.chaos, m.informers)
	check(m.t, i.RemoveEventHandler(i.late.registration))
	i.late = m.newReplay(i)
}

func (m *informed) secretKey(i int) client.ObjectKey {
	return client.ObjectKey{Namespace: m.namespaces[i%len(m.namespaces)], Name: nth(i)}
}

// secretData cannot be compressed, and follows from a value that the Secret's metadata has.
func secretData(value string) []byte {
	data := make([]byte, chaosSecretSize)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(value))).Read(data) // it cannot fail
	return data
}

func (m *informed) writeSecret(i int) {
	m.writes++
	key, value := m.secretKey(i), strconv.Itoa(m.writes)
	secrets, secret := env.Kube.CoreV1().Secrets(key.Namespace), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: key.Name, Labels: m.mark, Annotations: map[string]string{"value": value}},
		Data:       map[string][]byte{"data": secretData(value)},
	}
	_, err := secrets.Update(m.t.Context(), secret, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = secrets.Create(m.t.Context(), secret, metav1.CreateOptions{})
	}
	check(m.t, err)
}

func (m *informed) changeSecret() {
	if i := m.rand.IntN(chaosSecrets); m.rand.IntN(5) > 0 {
		m.writeSecret(i)
	} else {
		key := m.secretKey(i)
		check(m.t, client.IgnoreNotFound(env.Kube.CoreV1().Secrets(key.Namespace).Delete(m.t.Context(), key.Name, metav1.DeleteOptions{})))
	}
}

// readSecret may fail during a fault, but must not give a Secret without its data. It leaves
// most Secrets unread, so that they stay dropped.
func (m *informed) readSecret() {
	key := m.secretKey(m.rand.IntN(chaosSecrets / 8))
	m.reads.Go(func() {
		ctx, cancel := context.WithTimeout(m.t.Context(), 5*time.Second)
		defer cancel()
		if secret := new(corev1.Secret); m.cache.Get(ctx, key, secret) == nil && !isWhole(secret) {
			m.t.Errorf("a read of %v gave %d bytes that are not its data", key, len(secret.Data["data"]))
		}
	})
}

func isWhole(o client.Object) bool {
	secret, ok := o.(*corev1.Secret)
	return !ok || bytes.Equal(secret.Data["data"], secretData(secret.Annotations["value"]))
}

// versionOf tells the states of an object apart, even across a restore of etcd.
func versionOf(o client.Object) string {
	value := o.GetAnnotations()["value"]
	if u, ok := o.(*unstructured.Unstructured); ok {
		value = valueOf(u)
	}
	return fmt.Sprintf("%s at %s is %q", o.GetUID(), o.GetResourceVersion(), value)
}

// A replay is a handler that adds its events up, and checks that each follows from the last.
type replay struct {
	chaos        *chaos
	registration toolscache.ResourceEventHandlerRegistration

	mu       sync.Mutex
	versions map[client.ObjectKey]string
}

func (m *informed) newReplay(i *chaosInformer) *replay {
	r := &replay{chaos: m.chaos, versions: map[client.ObjectKey]string{}}
	var err error
	r.registration, err = i.AddEventHandler(r)
	check(m.t, err)
	return r
}

func (r *replay) OnAdd(item any, _ bool) { r.apply(nil, item.(client.Object)) }

func (r *replay) OnUpdate(old, current any) { r.apply(old.(client.Object), current.(client.Object)) }

func (r *replay) OnDelete(item any) {
	if tombstone, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
		r.apply(tombstone.Obj.(client.Object), nil)
		return
	}
	o := item.(client.Object)
	r.mu.Lock()
	defer r.mu.Unlock()
	key := client.ObjectKeyFromObject(o)
	if _, had := r.versions[key]; !had || !isWhole(o) {
		r.chaos.t.Errorf("the deletion of %v: the handler had it: %t; it is whole: %t", key, had, isWhole(o))
	}
	delete(r.versions, key)
}

// apply takes nil for an object that is absent.
func (r *replay) apply(old, current client.Object) {
	t := r.chaos.t
	var key client.ObjectKey
	var before string
	if old != nil {
		key, before = client.ObjectKeyFromObject(old), versionOf(old)
		// Only the server can give a dropped object its data, and a restore takes versions away.
		if !isWhole(old) && (old.(*corev1.Secret).Data != nil || !r.chaos.restored.Load()) {
			t.Errorf("the old object of %v, %s, does not have its data", key, before)
		}
	}
	if current != nil {
		if key = client.ObjectKeyFromObject(current); !isWhole(current) {
			t.Errorf("the new object of %v, %s, does not have its data", key, versionOf(current))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.versions[key] != before {
		t.Errorf("the old object of %v is %q, and the handler last got %q", key, before, r.versions[key])
	}
	if current == nil {
		delete(r.versions, key)
	} else {
		r.versions[key] = versionOf(current)
	}
}

func (r *replay) differsFrom(truth map[client.ObjectKey]string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if diff := cmp.Diff(truth, r.versions); diff != "" {
		return fmt.Errorf("a handler's events do not add up (-server +handler):\n%s", diff)
	}
	if !r.registration.HasSynced() {
		return errors.New("a handler has not synced")
	}
	return nil
}

func versionsOf(list runtime.Object) (map[client.ObjectKey]string, error) {
	versions := map[client.ObjectKey]string{}
	return versions, meta.EachListItem(list, func(item runtime.Object) error {
		o := item.(client.Object)
		if versions[client.ObjectKeyFromObject(o)] = versionOf(o); !isWhole(o) {
			return fmt.Errorf("%s does not have its data", o.GetName())
		}
		return nil
	})
}

// converge waits until each informer that may watch its kind has told its handlers the
// server's truth, and lists it. Secrets are listed only if all is set, since that reads them.
func (m *informed) converge(verified map[string]int, all bool) {
	for _, i := range m.informers {
		var list runtime.Object
		var err error
		switch {
		case i.kind == nil:
			list, err = env.Kube.CoreV1().Secrets("").List(m.t.Context(), metav1.ListOptions{LabelSelector: m.mark.String()})
		case i.kind.installed && i.kind.grants[chaosRight{}] != nil:
			list, err = env.Dynamic.Resource(i.kind.GVR()).List(m.t.Context(), metav1.ListOptions{})
		default:
			continue
		}
		check(m.t, err)
		truth, err := versionsOf(list)
		check(m.t, err)
		testenv.Eventually(m.t, func() error { return errors.Join(i.first.differsFrom(truth), i.late.differsFrom(truth)) })
		verified["object of a handler"] += len(truth)
		if i.kind == nil && !all {
			continue
		}

		ctx, cancel := context.WithTimeout(m.t.Context(), testenv.Timeout)
		read := i.list.DeepCopyObject().(client.ObjectList)
		err = m.cache.List(ctx, read)
		cancel()
		check(m.t, err)
		got, err := versionsOf(read)
		check(m.t, err)
		if diff := cmp.Diff(truth, got); diff != "" {
			m.t.Fatalf("a List is behind the informer's handlers (-server +List):\n%s", diff)
		}
		verified["object of an informer's List"] += len(truth)
	}
}
