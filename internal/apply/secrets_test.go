package apply

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	validation "k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

func TestNoRefusalOfASecretQuotesAValue(t *testing.T) {
	d := mustDeclare(t, manifest(t, `{apiVersion: v1, kind: Secret, metadata: {name: a, annotations: {`+AtCreationKey+`: stringData.first}},
		stringData: {plain: hunter2, lines: "swordfish\n\"marlin\"", first: opensesame}, data: {number: 8675309}}`))
	values := d.secretValues(&live{content: parse(t, "{data: {old: Zm9ybWVybHk=}}")})
	data, resource := validation.NewPath("data"), schema.GroupResource{Resource: "secrets"}
	for _, value := range []string{"hunter2", "aHVudGVyMg==", `swordfish\n\"marlin\"`, "opensesame", "8675309", "formerly"} {
		for _, cause := range []error{
			apierrors.NewInvalid(secretKind, "a", validation.ErrorList{validation.Invalid(data, value, "is bad")}),
			apierrors.NewInvalid(secretKind, "a", validation.ErrorList{validation.Forbidden(data, "may not be "+value)}),
			apierrors.NewForbidden(resource, "a", errors.New("a webhook dislikes "+value)),
			apierrors.NewBadRequest("cannot decode " + value),
			apierrors.NewInternalError(errors.New("expected a string, got " + value)),
		} {
			err := (&call{Set: &Set{}}).refusal("apply", d.key, kinds.Resource{}, cause, values)
			status, _ := errors.AsType[*apierrors.StatusError](err)
			if text := fmt.Sprintf("%v %+v", err, status.ErrStatus); strings.Contains(text, value[:7]) {
				t.Errorf("%q is told as %s", cause, text)
			}
		}
	}
}

func TestARefusalOfASecretThatQuotesNoValueIsToldInFull(t *testing.T) {
	cause := apierrors.NewInvalid(secretKind, "a", validation.ErrorList{validation.Required(validation.NewPath("data").Key("tls.crt"), "")})
	expect(t, "the message", withoutValues(cause, []string{"hunter2", ""}).Error(), "data[tls.crt]: Required value")
	expect(t, "that of a quota", withoutValues(apierrors.NewBadRequest("exceeded quota"), []string{"hunter2"}).Error(), "exceeded quota")
}
