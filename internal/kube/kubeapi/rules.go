package kubeapi

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// NamesAllowed asks for the caller's rules in a namespace, and returns the only
// names of a resource that they let it watch. The names are not exhaustive when
// the rules allow the whole resource, or when an authorizer cannot list its
// rules.
func (c *Client) NamesAllowed(ctx context.Context, resource schema.GroupResource, namespace string) (names []string, exhaustive bool, err error) {
	review := authorizationv1.SelfSubjectRulesReview{
		// The review needs a namespace, and includes cluster-wide rules in any.
		Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: cmp.Or(namespace, metav1.NamespaceDefault)},
	}
	body, err := json.Marshal(review)
	if err != nil {
		return nil, false, err
	}
	resp, err := c.do(ctx, request{
		path:     []string{"apis", authorizationv1.GroupName, "v1", "selfsubjectrulesreviews"},
		header:   http.Header{"Accept": {"application/json"}, "Content-Type": {"application/json"}},
		method:   http.MethodPost,
		body:     body,
		patience: c.stall,
	})
	if err != nil {
		return nil, false, err
	}
	defer resp.Body.Close()
	if err := c.decodeDocument(resp.Body, &review); err != nil {
		return nil, false, err
	}

	for _, rule := range review.Status.ResourceRules {
		if !covers(rule.Verbs, "watch") || !covers(rule.APIGroups, resource.Group) || !covers(rule.Resources, resource.Resource) {
			continue
		}
		if len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, "*") {
			return nil, false, nil
		}
		names = append(names, rule.ResourceNames...)
	}
	slices.Sort(names)
	return slices.Compact(names), !review.Status.Incomplete, nil
}

func covers(list []string, item string) bool {
	return slices.Contains(list, item) || slices.Contains(list, "*")
}
