package main

import (
	"context"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"knative.dev/pkg/controller"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// A reader reads objects by name as a controller's workers would, and returns a line
// for each. It holds all that such a controller would.
type reader func(keys []types.NamespacedName) []string

// A readOne is the body of a reconcile.
type readOne func(context.Context, types.NamespacedName) (string, error)

func keysOf(count int, key func(int) types.NamespacedName) []types.NamespacedName {
	keys := make([]types.NamespacedName, count)
	for i := range keys {
		keys[i] = key(i)
	}
	return keys
}

// reader gives each key an observer. The first call starts the controller, and a
// later one makes one more pass of each.
func (l *loop) reader(t *trial, read readOne) reader {
	started := false
	return func(keys []types.NamespacedName) []string {
		if started {
			return inParallel(t, func(ctx context.Context, key types.NamespacedName) (line string, err error) {
				err = l.tracker.Observe(ctx, key, func(ctx context.Context) (err error) {
					line, err = read(ctx, key)
					return err
				})
				return line, err
			})(keys)
		}
		started = true
		answers, index := make([]string, len(keys)), make(map[types.NamespacedName]int, len(keys))
		for i, key := range keys {
			index[key] = i
		}
		t.figures[passes] = float64(l.start(t.ctx, keys, func(ctx context.Context, key types.NamespacedName) (_ bool, err error) {
			answers[index[key]], err = read(ctx, key)
			return true, err
		})())
		return answers
	}
}

// inParallel has as many workers as a loop does.
func inParallel(t *trial, read readOne) reader {
	return func(keys []types.NamespacedName) []string {
		answers := make([]string, len(keys))
		var workers errgroup.Group
		workers.SetLimit(controller.DefaultThreadsPerController)
		for i, key := range keys {
			workers.Go(func() (err error) {
				answers[i], err = read(t.ctx, key)
				return err
			})
		}
		check(workers.Wait())
		return answers
	}
}

func getWith[T any, P interface {
	*T
	client.Object
}](from client.Reader, line func(P) string) readOne {
	return func(ctx context.Context, key types.NamespacedName) (string, error) {
		object := P(new(T))
		if err := from.Get(ctx, key, object); err != nil {
			return "", err
		}
		return line(object), nil
	}
}

// startCache returns controller-runtime's cache, once it has synced an informer.
func startCache(t *trial, options crcache.Options, of client.Object) crcache.Cache {
	c := must(crcache.New(t.config, options))
	informer := must(c.GetInformer(t.ctx, of))
	go func() { check(c.Start(t.ctx)) }()
	<-informer.HasSyncedChecker().Done() // WaitForCacheSync would poll
	return c
}

// cacheReader is controller-runtime as it comes.
func cacheReader[T any, P interface {
	*T
	client.Object
}](t *trial, line func(P) string) reader {
	return inParallel(t, getWith(startCache(t, crcache.Options{}, P(new(T))), line))
}

// tunedReader is controller-runtime as careful operators set it up: an informer of
// metadata to hear of changes, and a live GET for each read. It calls discovered
// once it has resolved the kind.
func tunedReader[T any, P interface {
	*T
	client.Object
}](t *trial, kind schema.GroupVersionKind, line func(P) string, discovered func()) reader {
	httpClient := must(rest.HTTPClientFor(t.config))
	mapper := must(apiutil.NewDynamicRESTMapper(t.config, httpClient))
	must(mapper.RESTMapping(kind.GroupKind(), kind.Version))
	discovered()

	partial := &metav1.PartialObjectMetadata{}
	partial.SetGroupVersionKind(kind)
	startCache(t, crcache.Options{HTTPClient: httpClient, Mapper: mapper, DefaultTransform: crcache.TransformStripManagedFields()}, partial)
	return inParallel(t, getWith(must(client.New(t.config, client.Options{HTTPClient: httpClient, Mapper: mapper})), line))
}
