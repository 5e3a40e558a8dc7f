package tracker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// Finalize is for a finalizer whose clean-up needs another object. It reads that object as
// [GetLive] does, and returns what cleanUp returns. Remove the finalizer only if that is nil.
//
// It returns nil without calling cleanUp only if the server confirms that the object is gone:
// it is not found, its name has another UID, or its kind is neither served nor defined by a
// CustomResourceDefinition. Every other failure is returned, and so retried: a missing right,
// an expired token, a version that is no longer served, a refused or malformed reference.
//
// To see that a CustomResourceDefinition was deleted, the controller needs the rights to get
// and list them.
func Finalize[T any, R Ref](ctx context.Context, ref R, cleanUp func(*T) error) error {
	found, err := GetLive[T](ctx, ref)
	switch failure.ReasonOf(err) {
	case failure.NotFound:
		return nil
	case failure.UnknownKind:
		return confirmGone(ctx, referenceOf(ref), err)
	}
	if err != nil {
		return err
	}
	return cleanUp(found)
}

// confirmGone takes the error of a reference whose version is not served, and returns nil if
// no version has the object either.
func confirmGone(ctx context.Context, ref reference, unserved error) error {
	kind, err := ref.kind()
	if err != nil {
		return err
	}
	ref.APIVersion, ref.group, ref.byGroup = "", kind.Group, true
	switch _, err := fetch[metav1.PartialObjectMetadata](ctx, ref, one); {
	case err == nil:
		return fmt.Errorf("%s %.300q still exists, so refer to it by another version: %w", kind.Kind, ref.Name, unserved)
	case failure.ReasonOf(err) == failure.NotFound:
		return nil
	case failure.ReasonOf(err) != failure.UnknownKind:
		return err
	case len(scheme.Scheme.VersionsForGroupKind(kind.GroupKind())) > 0:
		// The objects of a built-in kind outlive the API that served them, as Ingresses did.
		return unserved
	}

	switch definition, err := definitionOf(ctx, kind.GroupKind()); {
	case err != nil:
		return fmt.Errorf("%s is not served, and whether its CustomResourceDefinition was deleted is unknown: %w", kind.GroupKind(), err)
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

// definitionOf returns the name of the CustomResourceDefinition of a kind, or "". It asks the
// context's cluster as the controller and past any policy, since no tenant chose this read.
// Definitions are large, so only those of the kind's group are read whole.
func definitionOf(ctx context.Context, kind schema.GroupKind) (string, error) {
	handle, err := source.From(ctx)
	if err != nil {
		return "", err
	}
	cluster, connectErr := source.Connect(handle.Source(), source.Target{Cluster: source.TargetOf(ctx).Cluster}, source.Tenant(ctx))
	metadata, metadataErr := shape.Struct[metav1.PartialObjectMetadata]()
	names, namesErr := shape.Struct[definition]()
	if err := errors.Join(connectErr, metadataErr, namesErr); err != nil {
		return "", err
	}
	all, err := cluster.Fetch(ctx, source.Query{Kind: definitionKind, Shape: metadata})
	if err != nil {
		return "", err
	}
	for _, each := range all {
		if _, group, _ := strings.Cut(each.Name, "."); group != kind.Group {
			continue
		}
		found, err := cluster.Fetch(ctx, source.Query{Kind: definitionKind, Shape: names, Name: each.Name})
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
