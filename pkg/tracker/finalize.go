package tracker

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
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
	}
	// No tenant chose this read, so it is made as the controller and past any policy.
	handle, err := source.From(ctx)
	if err != nil {
		return err
	}
	cluster, err := source.Connect(handle.Source(), source.Target{Cluster: source.TargetOf(ctx).Cluster}, source.Tenant(ctx))
	if err != nil {
		return err
	}
	return source.ConfirmKindGone(ctx, cluster, kind.GroupKind(), unserved)
}
