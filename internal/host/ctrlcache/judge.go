package ctrlcache

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/host/ondemand"
)

func (c *Cache) judge() ondemand.Judge {
	return ondemand.Judge{Source: c.source, Mapper: c.options.Mapper, Stopped: c.ctx.Done()}
}

// judgeGet comes first in every read of one object. An observer may always read itself.
func (k *kind) judgeGet(ctx context.Context, key client.ObjectKey) error {
	ctx = k.unlessObserver(ctx, key)
	return k.translate(ctx, k.cache.judge().Get(ctx, k.gvk, key.Namespace, key.Name))
}

// judgeList comes first in every list. If it reports false, out and the error are the answer.
func (k *kind) judgeList(ctx context.Context, out client.ObjectList, options *client.ListOptions) (proceed bool, err error) {
	var name string
	if options.FieldSelector != nil {
		name, _ = options.FieldSelector.RequiresExactMatch(metav1.ObjectNameField)
	}
	if proceed, err = k.cache.judge().List(ctx, k.gvk, options.Namespace, name); !proceed && err == nil {
		return false, meta.SetList(out, nil)
	}
	return proceed, k.translate(ctx, err)
}

// A judgedClient has every read judged, whatever the client that it wraps does with it.
type judgedClient struct {
	client.Client
	cache *Cache
}

func (c judgedClient) judgeGet(ctx context.Context, key client.ObjectKey, object client.Object) error {
	gvk, err := c.GroupVersionKindFor(object) // its scheme need not be the cache's
	if err != nil {
		return err
	}
	return c.cache.kind(kindKey{gvk, variantOf(object)}).judgeGet(ctx, key)
}

func (c judgedClient) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	err := c.judgeGet(ctx, key, out)
	if err == nil {
		err = c.Client.Get(ctx, key, out, opts...)
	}
	return source.NoteRead(ctx, err)
}

func (c judgedClient) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	return source.NoteRead(ctx, c.list(ctx, out, opts))
}

func (c judgedClient) list(ctx context.Context, out client.ObjectList, opts []client.ListOption) error {
	gvk, err := c.GroupVersionKindFor(out)
	if err != nil {
		return err
	}
	gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	if proceed, err := c.cache.kind(kindKey{gvk, variantOf(out)}).judgeList(ctx, out, new(client.ListOptions).ApplyOptions(opts)); !proceed {
		return err
	}
	return c.Client.List(ctx, out, opts...)
}

func (c judgedClient) SubResource(name string) client.SubResourceClient {
	return judgedSubResource{c.Client.SubResource(name), c}
}

// A judgedSubResource has a read judged as one of its object, all of which it may return.
type judgedSubResource struct {
	client.SubResourceClient
	of judgedClient
}

func (s judgedSubResource) Get(ctx context.Context, object, out client.Object, opts ...client.SubResourceGetOption) error {
	err := s.of.judgeGet(ctx, client.ObjectKeyFromObject(object), object)
	if err == nil {
		err = s.SubResourceClient.Get(ctx, object, out, opts...)
	}
	return source.NoteRead(ctx, err)
}
