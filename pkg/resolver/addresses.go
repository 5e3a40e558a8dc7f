package resolver

import (
	"context"
	"encoding/json"

	"k8s.io/utils/ptr"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// readAddresses reads as little of the referent as decides its address, so that other
// writes to it wake nobody.
func readAddresses(ctx context.Context, ref *duckv1.KReference, live bool) (duckv1.AddressStatus, error) {
	switch {
	case ref.APIVersion == "v1" && ref.Kind == "Service":
		_, err := get[existence](ctx, ref, live)
		return duckv1.AddressStatus{}, err
	case ptr.Deref(ref.Address, "") == "":
		referent, err := get[defaultAddress](ctx, ref, live)
		return duckv1.AddressStatus(ptr.Deref(referent, defaultAddress{}).Status), err
	}
	referent, err := get[allAddresses](ctx, ref, live)
	return duckv1.AddressStatus(ptr.Deref(referent, allAddresses{}).Status), err
}

func get[T any](ctx context.Context, ref *duckv1.KReference, live bool) (*T, error) {
	if live {
		return tracker.GetLive[T](ctx, ref)
	}
	return tracker.Get[T](ctx, ref)
}

// The shapes, whose names are shown on the debug page and in the error of a misfit.
type (
	existence      struct{}
	defaultAddress struct {
		Status defaultStatus `json:"status"`
	}
	allAddresses struct {
		Status anyCaseStatus `json:"status"`
	}
)

// anyCaseStatus matches fields as Knative's informers do. Knative's type has the
// spelling CACerts, and many objects have caCerts.
type anyCaseStatus duckv1.AddressStatus

func (s *anyCaseStatus) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, (*duckv1.AddressStatus)(s))
}

// defaultStatus keeps only the address that a reference gets if it names none.
type defaultStatus duckv1.AddressStatus

func (s *defaultStatus) UnmarshalJSON(data []byte) error {
	err := (*anyCaseStatus)(s).UnmarshalJSON(data)
	if len(s.Addresses) > 0 {
		s.Address = new(s.Addresses[0])
	}
	s.Addresses = nil
	return err
}
