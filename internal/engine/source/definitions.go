package source

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// ConfirmKindGone takes a kind that no version is served of, with the error that said so. It returns
// nil if the kind's objects have gone too, and needs the rights to get and list CustomResourceDefinitions.
func ConfirmKindGone(ctx context.Context, cluster Connection, kind schema.GroupKind, unserved error) error {
	if len(scheme.Scheme.VersionsForGroupKind(kind)) > 0 {
		// The objects of a built-in kind outlive the API that served them, as Ingresses did.
		return unserved
	}
	switch definition, err := definitionOf(ctx, cluster, kind); {
	case err != nil:
		return fmt.Errorf("%s is not served, and whether its CustomResourceDefinition was deleted is unknown: %w", kind, err)
	case definition != "":
		return failure.New(failure.UnknownKind, "the CustomResourceDefinition %s serves no version, but its objects may still exist; serve one, or delete it", definition)
	}
	return nil
}

var definitionKind = schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}

type definition struct {
	Spec struct {
		Names struct {
			Kind string `json:"kind"`
		} `json:"names"`
	} `json:"spec"`
}

// definitionOf returns the name of the CustomResourceDefinition of a kind, or "". Definitions are
// large, so only those of the kind's group are read whole.
func definitionOf(ctx context.Context, cluster Connection, kind schema.GroupKind) (string, error) {
	metadata, metadataErr := shape.Struct[metav1.PartialObjectMetadata]()
	names, namesErr := shape.Struct[definition]()
	if err := errors.Join(metadataErr, namesErr); err != nil {
		return "", err
	}
	all, err := cluster.Fetch(ctx, Query{Kind: definitionKind, Shape: metadata})
	if err != nil {
		return "", err
	}
	for _, each := range all {
		if _, group, _ := strings.Cut(each.Name, "."); group != kind.Group {
			continue
		}
		found, err := cluster.Fetch(ctx, Query{Kind: definitionKind, Shape: names, Name: each.Name})
		if failure.ReasonOf(err) == failure.NotFound {
			continue
		} else if err != nil {
			return "", err
		}
		if read, fits := found[0].Value.(*definition); !fits || read.Spec.Names.Kind == kind.Kind {
			return each.Name, nil
		}
	}
	return "", nil
}
