package sets_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// admit has a mutating webhook see the writes of a resource in the rig's namespace. review returns a JSON
// patch or "", and an error to deny the write.
func (r *rig) admit(resource string, review func(*admissionv1.AdmissionRequest) (string, error)) {
	t := r.t
	t.Helper()
	var probed atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var body admissionv1.AdmissionReview
		if err := json.NewDecoder(request.Body).Decode(&body); err != nil {
			t.Error(err)
			return
		}
		body.Response = &admissionv1.AdmissionResponse{UID: body.Request.UID, Allowed: true}
		if *body.Request.DryRun {
			probed.Store(true)
		} else if body.Request.Resource.Resource == resource {
			if patch, err := review(body.Request); err != nil {
				body.Response.Allowed, body.Response.Result = false, &metav1.Status{Code: http.StatusForbidden, Message: err.Error()}
			} else if patch != "" {
				body.Response.Patch, body.Response.PatchType = []byte(patch), new(admissionv1.PatchTypeJSONPatch)
			}
		}
		_ = json.NewEncoder(w).Encode(body) // the server may have left
	}))
	t.Cleanup(server.Close)
	webhooks := env.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations()
	created, err := webhooks.Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: env.Name("webhook")},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "review.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: r.namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.OperationAll},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: slices.Compact([]string{"configmaps", resource})},
			}},
		}},
	}, metav1.CreateOptions{})
	must(t, err)
	t.Cleanup(func() {
		must(t, webhooks.Delete(context.WithoutCancel(t.Context()), created.Name, metav1.DeleteOptions{}))
	})
	becomes(t, "whether the webhook is called", true, func() bool {
		_, err := env.Kube.CoreV1().ConfigMaps(r.namespace).Create(t.Context(), configMap("probe"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err == nil && probed.Load()
	})
}
