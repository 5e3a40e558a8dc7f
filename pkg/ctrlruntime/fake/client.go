package fake

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/duckwatch/duckwatch/internal/engine/memory"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
)

// A Client stands in for that of ctrlruntime.NewManager. Every call goes to the cluster of its
// context, as the user of its context, and is forbidden where the test has revoked that user's
// right to the kind. Its reads do not subscribe.
type Client struct {
	client.WithWatch
	world

	mu sync.Mutex
	// clusters holds the client of each by name, and the manager's own under "".
	clusters map[string]client.WithWatch
}

// NewClient returns a Client whose own cluster has the objects of home. Give it to the
// reconciler and to [Attach], and arrange and check objects with home, which is never forbidden.
func NewClient(home client.WithWatch) *Client {
	c := &Client{world: newWorld(home), clusters: map[string]client.WithWatch{"": home}}
	c.WithWatch = interceptor.NewClient(home, c.routes())
	return c
}

// Connect gives the objects of another client to the calls and the tracked reads that are made
// with duck.WithCluster of a name, and returns that cluster.
func (c *Client) Connect(name string, objects client.WithWatch) *duckfake.Cluster {
	c.mu.Lock()
	c.clusters[name] = objects
	c.mu.Unlock()
	c.source.Cluster(name).ReadFrom(reader{objects})
	return c.cluster.Connect(name, memory.NewClient())
}

// route returns the client for a call about an object, or about a list of them, in a namespace.
func (c *Client) route(ctx context.Context, verb string, object runtime.Object, namespace string) (client.WithWatch, error) {
	target := source.TargetOf(ctx)
	if err := target.Err(); err != nil {
		return nil, err
	}
	gvk, err := c.GroupVersionKindFor(object)
	if err != nil {
		return nil, err
	}
	if verb == "list" || verb == "watch" {
		gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	}
	cluster, user := target.Names()
	if err := c.source.Cluster(cluster).Authorize(user, verb, gvk.GroupKind(), namespace); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clusters[cluster] == nil {
		return nil, fmt.Errorf("cluster %q has only a dynamic client; give it one of controller-runtime's with Client.Connect", cluster)
	}
	return c.clusters[cluster], nil
}

func (c *Client) call(ctx context.Context, verb string, object runtime.Object, namespace string, do func(client.Client) error) error {
	to, err := c.route(ctx, verb, object, namespace)
	if err != nil {
		return err
	}
	return do(to)
}

func (c *Client) apply(ctx context.Context, configuration runtime.ApplyConfiguration, do func(client.Client) error) error {
	var object metav1.PartialObjectMetadata
	text, err := json.Marshal(configuration)
	if err == nil {
		err = json.Unmarshal(text, &object)
	}
	if err != nil {
		return fmt.Errorf("reading the kind and the namespace of a %T: %w", configuration, err)
	}
	return c.call(ctx, "patch", &object, object.Namespace, do)
}

func (c *Client) routes() interceptor.Funcs {
	return interceptor.Funcs{
		Get: func(ctx context.Context, _ client.WithWatch, key client.ObjectKey, o client.Object, opts ...client.GetOption) error {
			return source.NoteRead(ctx, c.call(ctx, "get", o, key.Namespace, func(to client.Client) error { return to.Get(ctx, key, o, opts...) }))
		},
		List: func(ctx context.Context, _ client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			namespace := new(client.ListOptions).ApplyOptions(opts).Namespace
			return source.NoteRead(ctx, c.call(ctx, "list", list, namespace, func(to client.Client) error { return to.List(ctx, list, opts...) }))
		},
		Watch: func(ctx context.Context, _ client.WithWatch, list client.ObjectList, opts ...client.ListOption) (watch.Interface, error) {
			to, err := c.route(ctx, "watch", list, new(client.ListOptions).ApplyOptions(opts).Namespace)
			if err != nil {
				return nil, err
			}
			return to.Watch(ctx, list, opts...)
		},
		Create: func(ctx context.Context, _ client.WithWatch, o client.Object, opts ...client.CreateOption) error {
			return c.call(ctx, "create", o, o.GetNamespace(), func(to client.Client) error { return to.Create(ctx, o, opts...) })
		},
		Update: func(ctx context.Context, _ client.WithWatch, o client.Object, opts ...client.UpdateOption) error {
			return c.call(ctx, "update", o, o.GetNamespace(), func(to client.Client) error { return to.Update(ctx, o, opts...) })
		},
		Patch: func(ctx context.Context, _ client.WithWatch, o client.Object, patch client.Patch, opts ...client.PatchOption) error {
			return c.call(ctx, "patch", o, o.GetNamespace(), func(to client.Client) error { return to.Patch(ctx, o, patch, opts...) })
		},
		Apply: func(ctx context.Context, _ client.WithWatch, o runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
			return c.apply(ctx, o, func(to client.Client) error { return to.Apply(ctx, o, opts...) })
		},
		Delete: func(ctx context.Context, _ client.WithWatch, o client.Object, opts ...client.DeleteOption) error {
			return c.call(ctx, "delete", o, o.GetNamespace(), func(to client.Client) error { return to.Delete(ctx, o, opts...) })
		},
		DeleteAllOf: func(ctx context.Context, _ client.WithWatch, o client.Object, opts ...client.DeleteAllOfOption) error {
			namespace := new(client.DeleteAllOfOptions).ApplyOptions(opts).Namespace
			return c.call(ctx, "deletecollection", o, namespace, func(to client.Client) error { return to.DeleteAllOf(ctx, o, opts...) })
		},
		SubResourceGet: func(ctx context.Context, _ client.Client, name string, o, part client.Object, opts ...client.SubResourceGetOption) error {
			return c.call(ctx, "get", o, o.GetNamespace(), func(to client.Client) error { return to.SubResource(name).Get(ctx, o, part, opts...) })
		},
		SubResourceCreate: func(ctx context.Context, _ client.Client, name string, o, part client.Object, opts ...client.SubResourceCreateOption) error {
			return c.call(ctx, "create", o, o.GetNamespace(), func(to client.Client) error { return to.SubResource(name).Create(ctx, o, part, opts...) })
		},
		SubResourceUpdate: func(ctx context.Context, _ client.Client, name string, o client.Object, opts ...client.SubResourceUpdateOption) error {
			return c.call(ctx, "update", o, o.GetNamespace(), func(to client.Client) error { return to.SubResource(name).Update(ctx, o, opts...) })
		},
		SubResourcePatch: func(ctx context.Context, _ client.Client, name string, o client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
			return c.call(ctx, "patch", o, o.GetNamespace(), func(to client.Client) error { return to.SubResource(name).Patch(ctx, o, patch, opts...) })
		},
		SubResourceApply: func(ctx context.Context, _ client.Client, name string, o runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
			return c.apply(ctx, o, func(to client.Client) error { return to.SubResource(name).Apply(ctx, o, opts...) })
		},
	}
}
