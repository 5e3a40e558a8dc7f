package resolver

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// Resolve returns the address of dest, which the caller may modify. Within a
// pass it wakes the observer when the answer changes.
//
// A reference to a core Service gives its cluster URL. Any other gives the
// address that the reference names, else the first of status.addresses, else
// status.address. A URI beside the reference is resolved against that address.
// The destination's CA certificates and audience win over the referent's.
//
// The referent is read as by tracker.Get, so one in another namespace must be allowed as for that.
//
// Besides the errors of tracker.Get, it returns tracker.ErrFieldMissing while
// the referent has no usable address, and tracker.ErrInvalidReference for a
// malformed destination. Those two, and NotFound, have the messages that
// Knative's resolver gives.
func Resolve(ctx context.Context, dest duckv1.Destination) (*duckv1.Addressable, error) {
	return resolve(ctx, dest, false)
}

// ResolveLive is [Resolve] with the server's answer of this moment, for finalizers and webhooks.
// It starts no watch and is never pending. No wake follows its errors, so a reconciler that
// returns one is retried. Outside a pass the reference must name its namespace.
func ResolveLive(ctx context.Context, dest duckv1.Destination) (*duckv1.Addressable, error) {
	return resolve(ctx, dest, true)
}

func resolve(ctx context.Context, dest duckv1.Destination, live bool) (*duckv1.Addressable, error) {
	dest = *dest.DeepCopy()
	if pass := source.PassOf(ctx); pass != nil && dest.Ref != nil {
		dest.Ref.Namespace = cmp.Or(dest.Ref.Namespace, pass.Observer().Namespace)
	}
	// Knative's resolver knows a Service by just one spelling.
	if ref := dest.Ref; ref != nil && ref.Kind == "Service" && slices.Contains([]string{"", "core"}, ref.Group) && slices.Contains([]string{"", "v1", "core/v1"}, ref.APIVersion) {
		ref.Group, ref.APIVersion = "", "v1"
	}
	var readErr error
	address, err := resolveAsKnative(ctx, dest, func() (runtime.Object, error) {
		referent := &duckv1.AddressableType{}
		if dest.URI != nil && dest.URI.Scheme != "" {
			// The destination is malformed whatever it refers to, so nothing is watched.
			dest.Ref.Address, referent.Status.Address = nil, &duckv1.Addressable{URL: apis.HTTP("unread")}
			return referent, nil
		}
		referent.Status, readErr = readAddresses(ctx, dest.Ref, live)
		if missing, ok := errors.AsType[*apierrors.StatusError](readErr); ok {
			return nil, missing
		}
		return referent, readErr
	})

	switch {
	case err == nil:
		return address, nil
	case apierrors.IsNotFound(err):
		err = failure.New(failure.NotFound, "%v", err).Also(err)
	case readErr != nil:
		return nil, readErr
	case apierrors.IsBadRequest(err):
		err = failure.New(failure.FieldMissing, "%v", err).Also(err)
	default:
		err = failure.New(failure.InvalidReference, "%v", err)
	}
	if live {
		return nil, err
	}
	// No retry can cure any of these: only a change to the observer or to the referent
	// can, and both wake the observer.
	return nil, failure.Tracked(err)
}
