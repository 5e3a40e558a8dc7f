package resolver

import (
	"context"
	"fmt"

	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/network"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/pkg/client/injection/ducks/addressable"
)

// Resolve returns the address of dest, which the caller may modify. Within a
// pass it wakes the observer when the answer changes.
//
// A reference to a core Service gives its cluster URL. Any other gives the
// address that the reference names, else the first of status.addresses, else
// status.address. A URI beside the reference is resolved against that address.
// The destination's CA certificates and audience win over the referent's.
//
// Besides the errors of tracker.Get, it returns tracker.ErrFieldMissing while
// the referent has no usable address, and tracker.ErrInvalidReference for a
// malformed destination.
func Resolve(ctx context.Context, dest duckv1.Destination) (*duckv1.Addressable, error) {
	dest = *dest.DeepCopy()
	switch {
	case dest.Ref == nil && dest.URI == nil:
		return nil, fail(failure.InvalidReference, "invalid destination: set ref, uri or both")
	case dest.Ref == nil && (dest.URI.Scheme == "" || dest.URI.Host == ""):
		return nil, fail(failure.InvalidReference, "invalid destination: uri %q needs a scheme and a host, or a ref", dest.URI)
	case dest.Ref == nil:
		return &duckv1.Addressable{URL: dest.URI, CACerts: dest.CACerts, Audience: dest.Audience}, nil
	case dest.URI != nil && dest.URI.Scheme != "":
		return nil, fail(failure.InvalidReference, "invalid destination: uri %q must be relative beside a ref", dest.URI)
	}

	referent, err := addressable.Get(ctx).GetKReference(ctx, dest.Ref)
	if err != nil {
		return nil, err
	}
	address, err := addressOf(referent, dest)
	if err != nil {
		return nil, err
	}
	if dest.URI != nil {
		address.URL = address.URL.ResolveReference(dest.URI)
	}
	return address, nil
}

func addressOf(referent *duckv1.AddressableType, dest duckv1.Destination) (*duckv1.Addressable, error) {
	hasCerts := ptr.Deref(dest.CACerts, "") != ""
	if dest.Ref.APIVersion == "v1" && dest.Ref.Kind == "Service" {
		url := apis.HTTP(network.GetServiceHostname(referent.Name, referent.Namespace))
		if hasCerts {
			url.Scheme = "https"
		}
		return &duckv1.Addressable{Name: dest.Ref.Address, URL: url, CACerts: dest.CACerts, Audience: dest.Audience}, nil
	}

	name := ptr.Deref(dest.Ref.Address, "")
	address := choose(referent.Status, name).DeepCopy()
	subject := fmt.Sprintf("%s %q", dest.Ref.Kind, dest.Ref.Name)
	switch {
	case address == nil && name != "":
		return nil, fail(failure.FieldMissing, "%s has no address named %q in status.addresses", subject, name)
	case address == nil:
		return nil, fail(failure.FieldMissing, "%s has neither status.addresses nor status.address", subject)
	case address.URL == nil || address.URL.Host == "":
		return nil, fail(failure.FieldMissing, "the address of %s has no URL with a host", subject)
	}
	if hasCerts {
		address.CACerts = dest.CACerts
	}
	if ptr.Deref(dest.Audience, "") != "" {
		address.Audience = dest.Audience
	}
	return address, nil
}

// choose returns the address of that name, the default one for "", or nil.
func choose(status duckv1.AddressStatus, name string) *duckv1.Addressable {
	for i, address := range status.Addresses {
		if name == "" || ptr.Deref(address.Name, "") == name {
			return &status.Addresses[i]
		}
	}
	if name == "" {
		return status.Address
	}
	return nil
}

// fail returns an error that no retry can cure: only a change to the observer
// or to the referent can, and both wake the observer.
func fail(reason failure.Reason, format string, args ...any) error {
	return failure.Tracked(failure.New(reason, format, args...))
}
