package intercept

import (
	"context"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"knative.dev/pkg/controller"
)

// These repeat the interfaces of knative.dev/pkg/webhook, whose import would
// register an informer factory with injection in every program.
type (
	admission interface {
		Path() string
		Admit(context.Context, *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse
	}
	statelessAdmission interface {
		admission
		ThisTypeDoesNotDependOnInformerState()
	}
	conversion interface {
		Path() string
		Convert(context.Context, *apiextensionsv1.ConversionRequest) *apiextensionsv1.ConversionResponse
	}
)

// withWebhook returns w with the webhook methods of what it wraps and no
// others, since sharedmain serves a reconciler by which of them it has.
func withWebhook(w *Wrapper) controller.Reconciler {
	switch inner := w.inner.(type) {
	case statelessAdmission:
		return struct {
			*Wrapper
			statelessAdmission
		}{w, inner}
	case admission:
		return struct {
			*Wrapper
			admission
		}{w, inner}
	case conversion:
		return struct {
			*Wrapper
			conversion
		}{w, inner}
	}
	return w
}
