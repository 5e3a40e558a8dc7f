package main

import (
	"context"
	"fmt"
	"path"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// A seed is objects that a work needs. One of the same name and a higher count adds
// to them.
type seed struct {
	name     string
	resource schema.GroupVersionResource
	count    int
	key      func(i int) types.NamespacedName
	object   func(c *cluster, i int) (runtime.Object, error)
	// prepare, if set, is called before the first object, while the server runs.
	prepare func(testenv.TB, *cluster)
}

func podSeed(count int) seed {
	return seed{name: "pods", resource: podResource, count: count, key: keyOf, object: func(c *cluster, i int) (runtime.Object, error) { return podFrom(&c.pod, i), nil }}
}

func widgetSeed(count int) seed {
	return seed{name: "widgets", resource: widgetCRD.GVR(), count: count, key: keyOf, object: func(c *cluster, i int) (runtime.Object, error) { return widgetFrom(c.widget, i) }}
}

func metaOf(key types.NamespacedName) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now()}
}

// seed adds what is not there yet. It writes to etcd, which takes seconds where the
// API takes minutes, and restarts the server on the result.
func (c *cluster) seed(t testenv.TB, seeds []seed) {
	start, stopped := time.Now(), false
	for _, s := range seeds {
		if s.prepare != nil && c.seeded[s.name] == 0 {
			s.prepare(t, c)
		}
	}
	for _, s := range seeds {
		if s.count <= c.seeded[s.name] {
			continue
		}
		if !stopped {
			c.StopAPIServer(t)
			stopped = true
		}
		fatal(t, c.put(s, c.seeded[s.name]))
		c.seeded[s.name] = s.count
		c.resources.Insert(s.resource)
	}
	if stopped {
		c.StartAPIServer(t)
		t.Logf("seeded %v in %.1fs", c.seeded, time.Since(start).Seconds())
	}
	// Until its watch caches are full, the server turns watches away.
	for resource := range c.resources {
		testenv.Within(t, patience, func() error {
			_, err := c.Dynamic.Resource(resource).List(t.Context(), metav1.ListOptions{LabelSelector: "absent"})
			return err
		})
	}
}

func putOf(prefix string, key types.NamespacedName, object runtime.Object) (p testenv.Stored, err error) {
	p.Key = []byte(path.Join("/registry", prefix, key.String()))
	if custom, ok := object.(*unstructured.Unstructured); ok {
		p.Value, err = custom.MarshalJSON()
	} else {
		p.Value, err = runtime.Encode(protobuf.NewSerializer(nil, nil), object)
	}
	return p, err
}

// These are within etcd's default limits.
const putsPerTransaction, bytesPerTransaction = 100, 1 << 20

// writers is how many requests seeding has in flight.
const writers = 4

// put stores a seed's objects from one on.
func (c *cluster) put(s seed, from int) error {
	var puts []testenv.Stored
	var stores errgroup.Group
	stores.SetLimit(writers)
	for i, size := from, 0; i < s.count; i++ {
		object, err := s.object(c, i)
		if err != nil {
			return err
		}
		p, err := putOf(path.Join(s.resource.Group, s.resource.Resource), s.key(i), object)
		if err != nil {
			return err
		}
		if puts, size = append(puts, p), size+len(p.Value); len(puts) == putsPerTransaction || size >= bytesPerTransaction || i == s.count-1 {
			batch := puts
			stores.Go(func() error { return c.Store(batch...) })
			puts, size = nil, 0
		}
	}
	if err := stores.Wait(); err != nil {
		return fmt.Errorf("writing %s to etcd: %w", s.name, err)
	}
	return nil
}

// heartbeatEvery is how often another resource is written. In a cluster where etcd's
// revision keeps moving, a consistent read waits for the server's cache to catch up.
const heartbeatEvery = 50 * time.Millisecond

// beat renews a Lease until ctx ends. It writes to etcd, so that the API server's
// CPU is the contenders' alone.
func (c *cluster) beat(ctx context.Context) error {
	key := types.NamespacedName{Namespace: metav1.NamespaceDefault, Name: "heartbeat"}
	lease := &coordinationv1.Lease{ObjectMeta: metaOf(key)}
	lease.SetGroupVersionKind(coordinationv1.SchemeGroupVersion.WithKind("Lease"))
	for ticks := time.Tick(heartbeatEvery); ; {
		select {
		case <-ctx.Done():
			return nil
		case now := <-ticks:
			lease.Spec.RenewTime = &metav1.MicroTime{Time: now}
		}
		p, err := putOf("leases", key, lease)
		if err == nil {
			err = c.Store(p)
		}
		if err != nil {
			return fmt.Errorf("renewing the heartbeat: %w", err)
		}
	}
}
