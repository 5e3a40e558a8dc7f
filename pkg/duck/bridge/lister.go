package bridge

import (
	"context"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/host/ondemand"
)

// A lister reads one namespace, or all of them if it has none. Its interface has no
// context, so a read waits until the engine has an answer or gives up. It returns copies,
// because psbinding modifies what it lists.
type lister struct {
	resource  schema.GroupVersionResource
	namespace string
	reader    *ondemand.Reader
	logger    *zap.SugaredLogger
}

func (l lister) ByNamespace(namespace string) cache.GenericNamespaceLister {
	l.namespace = namespace
	return l
}

// Get takes namespace/name if the lister has no namespace.
func (l lister) Get(name string) (runtime.Object, error) {
	key := cache.NewObjectName(l.namespace, name)
	if parsed, err := cache.ParseObjectName(name); err == nil && l.namespace == "" {
		key = parsed
	}
	found, err := l.reader.Get(context.Background(), key.Namespace, key.Name)
	switch {
	case apierrors.IsNotFound(err):
		return nil, apierrors.NewNotFound(l.resource.GroupResource(), name)
	case err != nil:
		return nil, translate(l.resource, err)
	case found.Err != nil:
		return nil, found.Err
	}
	return found.Value.(runtime.Object).DeepCopyObject(), nil
}

func (l lister) List(selector labels.Selector) ([]runtime.Object, error) {
	found, err := l.reader.List(context.Background(), l.namespace, selector)
	var objects []runtime.Object
	for _, o := range found {
		if o.Err != nil {
			l.logger.Warnw("Leaving an object out of a list", zap.Error(o.Err))
		} else {
			objects = append(objects, o.Value.(runtime.Object).DeepCopyObject())
		}
	}
	return objects, translate(l.resource, err)
}
