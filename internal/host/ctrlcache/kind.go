package ctrlcache

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/plan"
	"github.com/duckwatch/duckwatch/internal/host/ondemand"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// Lease is how long an object stays cached after a read outside a pass.
const Lease = 15 * time.Minute

// A variant is one of the three ways in which controller-runtime holds objects. It has a
// separate informer for each.
type variant int

const (
	typed variant = iota
	untyped
	onlyMetadata
)

func variantOf(object runtime.Object) variant {
	switch object.(type) {
	case runtime.Unstructured:
		return untyped
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return onlyMetadata
	}
	return typed
}

type kindKey struct {
	gvk     schema.GroupVersionKind
	variant variant
}

func (k kindKey) newObject(scheme *runtime.Scheme) (client.Object, error) {
	return newOf[client.Object](scheme, k.gvk, k.variant, &unstructured.Unstructured{}, &metav1.PartialObjectMetadata{})
}

func (k kindKey) newList(scheme *runtime.Scheme) (client.ObjectList, error) {
	gvk := k.gvk.GroupVersion().WithKind(k.gvk.Kind + "List")
	return newOf[client.ObjectList](scheme, gvk, k.variant, &unstructured.UnstructuredList{}, &metav1.PartialObjectMetadataList{})
}

func newOf[T runtime.Object](scheme *runtime.Scheme, gvk schema.GroupVersionKind, f variant, ifUntyped, ifMetadata T) (made T, err error) {
	switch f {
	case untyped:
		made = ifUntyped
	case onlyMetadata:
		made = ifMetadata
	default:
		object, err := scheme.New(gvk)
		made, ok := object.(T)
		if err == nil && !ok {
			err = fmt.Errorf("the scheme's type for %s is %T, which has no metadata", gvk, object)
		}
		return made, err
	}
	made.GetObjectKind().SetGroupVersionKind(gvk)
	return made, nil
}

// A kind is a kind in one variant.
type kind struct {
	kindKey
	cache *Cache
	// informer is nil while the kind is read on demand. It is set under the cache's mutex.
	informer atomic.Pointer[informed]

	// mu guards the rest, and is held while onDemand is made.
	mu       sync.Mutex
	onDemand atomic.Pointer[onDemand]
	// indexes are those of IndexField, by field. The map is replaced, and never modified.
	indexes map[string]client.IndexerFunc
	// given holds the subscriptions to the program's own cache, once there are any.
	given *informer.Subscriptions
	// elsewhere is how it is read in other clusters.
	elsewhere *onDemand
}

// An onDemand is how a kind is read on demand.
type onDemand struct {
	kind *kind
	// resource is zero if the kind is not served, and namespaced is then a guess.
	resource   schema.GroupVersionResource
	namespaced bool
	// parts is keyed as configs are.
	parts map[string]*part
	// needsInformer says that only an informer can give the options their meaning.
	needsInformer bool
	// follower subscribes to metadata, for the reads that go to the server.
	follower *ondemand.Reader
}

// A part reads the namespaces that share a cache.Config.
type part struct {
	cache.Config
	reader *ondemand.Reader
}

// onDemandFor returns that for the cluster of ctx. The manager's options are about its own
// cluster, so none applies to another.
func (k *kind) onDemandFor(ctx context.Context) (*onDemand, error) {
	if !elsewhere(ctx) {
		return k.ownOnDemand(ctx)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.elsewhere == nil {
		l := &onDemand{kind: k, namespaced: true} // the engine ignores the namespace of a kind that has none
		if err := k.addReaders(l, configs{cache.AllNamespaces: {}}, func(string) plan.Width { return 0 }); err != nil {
			return nil, err
		}
		k.elsewhere = l
	}
	return k.elsewhere, nil
}

// ownOnDemand waits for discovery the first time. If the kind is not served, a read goes
// ahead all the same, so that it gets the error and the wake that any other does.
func (k *kind) ownOnDemand(ctx context.Context) (*onDemand, error) {
	known := k.onDemand.Load()
	if known != nil && !known.resource.Empty() {
		return known, nil
	}
	mapping, err := k.cache.source.RESTMapping(ctx, k.gvk)

	k.mu.Lock()
	defer k.mu.Unlock()
	next := onDemand{kind: k, namespaced: true}
	if err == nil {
		next = onDemand{kind: k, resource: mapping.Resource, namespaced: mapping.Scope.Name() == meta.RESTScopeNameNamespace}
	}
	switch known = k.onDemand.Load(); {
	case known != nil && (err != nil || !known.resource.Empty()):
		return known, nil
	case known != nil && next.namespaced:
		next.parts, next.needsInformer, next.follower = known.parts, known.needsInformer, known.follower
	default:
		all := k.cache.options.configsOf(k.gvk, next.namespaced)
		if err := k.addReaders(&next, all, all.downloads); err != nil {
			return nil, err
		}
	}
	k.onDemand.Store(&next)
	return &next, nil
}

func (k *kind) addReaders(l *onDemand, all configs, downloads func(namespace string) plan.Width) error {
	c := k.cache
	example, err := k.newObject(c.options.Scheme)
	if err != nil {
		return err
	}
	newReader := func(gvk schema.GroupVersionKind, s shape.Shape, stock plan.Width) *ondemand.Reader {
		return ondemand.NewReader(c.ctx, ondemand.Config{Source: c.source, Kind: gvk, Shape: s, ClusterScoped: !l.namespaced, Stock: stock, Lease: Lease})
	}
	l.follower = newReader(k.gvk.GroupKind().WithVersion(""), shape.Metadata, 0)
	l.parts, l.needsInformer = map[string]*part{}, c.over != nil
	for namespace, config := range all {
		decoding := &shape.Decoding{ManagedFields: true, Transform: config.Transform}
		l.parts[namespace] = &part{config, newReader(k.gvk, shape.Decoded(reflect.TypeOf(example).Elem(), decoding), downloads(namespace))}
		// What a field selector means is for the server to say.
		l.needsInformer = l.needsInformer || selectsByField(config)
	}
	return nil
}
