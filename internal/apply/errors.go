package apply

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
)

// The reasons that only a set's errors have.
const (
	notOwnedReason   failure.Reason = "NotOwned"
	notReadyReason   failure.Reason = "NotReady"
	invalidChild     failure.Reason = "InvalidChild"
	invalidInventory failure.Reason = "InvalidInventory"
	otherCluster     failure.Reason = "OtherCluster"
	contested        failure.Reason = "Contested"
)

// ErrNotOwned is that of package pkg/apply.
var ErrNotOwned = errors.New("the object is not the set's")

func notOwned(k key, set string) error {
	return failure.Tracked(failure.New(notOwnedReason,
		"cannot apply %s: it exists, and is not in this object's set %s; delete it, or give the child another name", k, set).Also(ErrNotOwned))
}

func malformedAnswer(k key) error {
	return failure.New(failure.Unavailable, "the answer to a write to %s is not an object", k)
}

// changedSinceRead leaves the decision about an object to another pass.
func (c *call) changedSinceRead(k key) error {
	return c.later(failure.New(failure.Pending, "%s has changed since it was read", k))
}

// isHeld reports whether an error only says that a repair is being slowed down.
func isHeld(err error) bool { return failure.ReasonOf(err) == contested }

// isWait reports whether an error only says that something has yet to happen.
func isWait(err error) bool {
	return failure.AllTracked(err) && (failure.ReasonOf(err) == "" || failure.ReasonOf(err) == failure.Pending)
}

func causesOf(err error) []metav1.StatusCause {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && status.ErrStatus.Details != nil {
		return status.ErrStatus.Details.Causes
	}
	return nil
}

// isStale reports whether a write may have failed only because the object is not as it was read. A
// 404 may be a gateway's, so it proves nothing until a read has confirmed it.
func isStale(err error) bool {
	return kubeapi.Code(err) == http.StatusConflict || kubeapi.Code(err) == http.StatusNotFound ||
		slices.ContainsFunc(causesOf(err), func(cause metav1.StatusCause) bool { return cause.Field == "metadata.uid" })
}

// retried takes the error of a live read, which may be nil. The framework's backoff would grow too long for a missing right.
func (c *call) retried(err error) error {
	if failure.ReasonOf(err) == failure.Forbidden {
		return c.later(err)
	}
	return err
}

// refusal words the error of a write. secret is nil unless the object is a Secret, and then holds its values.
func (c *call) refusal(verb string, k key, resource kinds.Resource, cause error, secret []string) error {
	subject := k.String()
	if resource.Cluster != "" {
		subject += " in " + describeCluster(resource.Cluster)
	}
	status, answered := errors.AsType[*apierrors.StatusError](cause)
	if !answered {
		if failure.ReasonOf(cause) != "" {
			return fmt.Errorf("cannot %s %s: %w", verb, subject, c.retried(cause))
		}
		return failure.New(failure.Unavailable, "cannot %s %s: %v", verb, subject, cause)
	}
	told := status
	if secret != nil {
		told = withoutValues(status, secret)
	}
	if kubeapi.Denied(cause) {
		denial := denialOf(cause, resource)
		if denial.Cause != "" {
			denial.Cause = told.Error()
		}
		advice := strings.Replace(denial.Advice(), " on it ", " on "+resource.GroupResource().String()+" ", 1)
		err := failure.New(failure.Forbidden, "cannot %s %s: %s", verb, subject, advice).Also(told)
		if denial.Impersonate != "" {
			err = err.Also(failure.ErrCannotImpersonate)
		}
		return c.later(err)
	}
	cure := ""
	if onlyImmutable(cause) {
		cure = "; apply.Recreate marks a child that may be deleted and created again for such a change"
	}
	err := failure.New(failure.Judge(status).Reason, "cannot %s %s: %v%s", verb, subject, told, cure)
	if kubeapi.Code(cause) == http.StatusNotFound {
		return err // callers take apierrors.IsNotFound to be about the parent
	}
	return err.Also(told)
}

// denialOf finds out which right a write lacks. An apply needs that to create as well as that to patch.
func denialOf(err error, resource kinds.Resource) (denial kinds.Denial) {
	if strings.HasSuffix(strings.TrimSpace(err.Error()), "is forbidden:") { // older servers say no more of an apply that would create
		return kinds.Denial{Verb: "create", User: "the identity that applies the set"}
	}
	for _, verb := range []string{"create", "patch", "delete"} {
		if denial = kubeapi.DenialOf(err, verb, resource); denial.Cause == "" {
			break
		}
	}
	return denial
}

func describeCluster(name string) string {
	if name == "" {
		return "the controller's own cluster"
	}
	return fmt.Sprintf("cluster %.256q", name)
}

// joinDistinct leaves out nil, and what repeats an earlier text.
func joinDistinct(errs []error) error {
	var distinct []error
	seen := map[string]bool{}
	for _, err := range errs {
		if err != nil && !seen[err.Error()] {
			distinct, seen[err.Error()] = append(distinct, err), true
		}
	}
	return errors.Join(distinct...)
}

// listed names the first few of some children.
func listed(names []string) string {
	if more := len(names) - maxProblems; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxProblems], ", "), more)
	}
	return strings.Join(names, ", ")
}

// outcomeOf returns the errors of some children, and a wait for those that are not ready. That says
// nothing of their progress, which would be out of date until the next wake.
func outcomeOf(entries []*entry) error {
	var errs []error
	var waiting []string
	for _, e := range entries {
		switch {
		case e.err != nil:
			errs = append(errs, e.err)
		case e.status.Ready:
		case e.seen.readiness == stalled, e.current == nil || e.current.terminating:
			waiting = append(waiting, fmt.Sprintf("%s (%s)", e.key, e.status.Message))
		default:
			waiting = append(waiting, e.String())
		}
	}
	if len(waiting) > 0 {
		errs = append(errs, failure.Wait(notReadyReason, "waiting for %s", listed(waiting)))
	}
	return joinDistinct(errs)
}
