<?xml version='1.0' encoding='utf-8'?>
<opsa-mef>
  <define-fault-tree name="loop">
    <define-gate name="wrong_answer">
      <label>wrong_answer: wrong</label>
      <or>
        <gate name="wrong_work_slips_past_review_1"/>
        <gate name="wrong_work_from_review_in_attempt_2"/>
        <gate name="wrong_work_from_review_in_attempt_3"/>
      </or>
    </define-gate>
    <define-gate name="wrong_work_from_review_in_attempt_3">
      <label>wrong work from review in attempt 3</label>
      <and>
        <gate name="review_2_sends_the_work_back"/>
        <gate name="wrong_work_slips_past_review_3"/>
      </and>
    </define-gate>
    <define-gate name="wrong_work_slips_past_review_3">
      <label>wrong work slips past review#3</label>
      <and>
        <basic-event name="draft_3_error"/>
        <basic-event name="review_3_missed"/>
      </and>
    </define-gate>
    <define-gate name="review_2_sends_the_work_back">
      <label>review#2 sends the work back</label>
      <and>
        <gate name="review_1_flags_the_work"/>
        <gate name="review_2_flags_the_work"/>
      </and>
    </define-gate>
    <define-gate name="wrong_work_from_review_in_attempt_2">
      <label>wrong work from review in attempt 2</label>
      <and>
        <gate name="review_1_flags_the_work"/>
        <gate name="wrong_work_slips_past_review_2"/>
      </and>
    </define-gate>
    <define-gate name="wrong_work_slips_past_review_2">
      <label>wrong work slips past review#2</label>
      <and>
        <basic-event name="draft_2_error"/>
        <basic-event name="review_2_missed"/>
      </and>
    </define-gate>
    <define-gate name="review_2_flags_the_work">
      <label>review#2 flags the work</label>
      <or>
        <gate name="review_2_flags_wrong_work"/>
        <gate name="review_2_flags_correct_work"/>
      </or>
    </define-gate>
    <define-gate name="review_2_flags_correct_work">
      <label>review#2 flags correct work</label>
      <and>
        <gate name="not_draft_2_error"/>
        <basic-event name="review_2_false_alarm"/>
      </and>
    </define-gate>
    <define-gate name="not_draft_2_error">
      <label>not draft#2.error</label>
      <not>
        <basic-event name="draft_2_error"/>
      </not>
    </define-gate>
    <define-gate name="review_2_flags_wrong_work">
      <label>review#2 flags wrong work</label>
      <and>
        <basic-event name="draft_2_error"/>
        <gate name="review_2_flagged"/>
      </and>
    </define-gate>
    <define-gate name="wrong_work_slips_past_review_1">
      <label>wrong work slips past review#1</label>
      <and>
        <basic-event name="draft_1_error"/>
        <basic-event name="review_1_missed"/>
      </and>
    </define-gate>
    <define-gate name="review_1_flags_the_work">
      <label>review#1 flags the work</label>
      <or>
        <gate name="review_1_flags_wrong_work"/>
        <gate name="review_1_flags_correct_work"/>
      </or>
    </define-gate>
    <define-gate name="review_1_flags_correct_work">
      <label>review#1 flags correct work</label>
      <and>
        <gate name="not_draft_1_error"/>
        <basic-event name="review_1_false_alarm"/>
      </and>
    </define-gate>
    <define-gate name="not_draft_1_error">
      <label>not draft#1.error</label>
      <not>
        <basic-event name="draft_1_error"/>
      </not>
    </define-gate>
    <define-gate name="review_1_flags_wrong_work">
      <label>review#1 flags wrong work</label>
      <and>
        <basic-event name="draft_1_error"/>
        <gate name="review_1_flagged"/>
      </and>
    </define-gate>
    <define-gate name="review_1_flagged">
      <label>review#1.flagged</label>
      <attributes>
        <attribute name="description" value="review#1 detects wrong work"/>
      </attributes>
      <not>
        <basic-event name="review_1_missed"/>
      </not>
    </define-gate>
    <define-gate name="review_2_flagged">
      <label>review#2.flagged</label>
      <attributes>
        <attribute name="description" value="review#2 detects wrong work"/>
      </attributes>
      <not>
        <basic-event name="review_2_missed"/>
      </not>
    </define-gate>
  </define-fault-tree>
  <model-data>
    <define-basic-event name="draft_1_error">
      <label>draft#1.error</label>
      <attributes>
        <attribute name="description" value="defect in draft#1"/>
      </attributes>
      <parameter name="draft_error_1"/>
    </define-basic-event>
    <define-basic-event name="review_1_missed">
      <label>review#1.missed</label>
      <attributes>
        <attribute name="description" value="review#1 misses wrong work"/>
      </attributes>
      <sub>
        <float value="1.0"/>
        <parameter name="review_detect"/>
      </sub>
    </define-basic-event>
    <define-basic-event name="review_1_false_alarm">
      <label>review#1.false_alarm</label>
      <attributes>
        <attribute name="description" value="false alarm at review#1"/>
      </attributes>
      <parameter name="review_false_alarm"/>
    </define-basic-event>
    <define-basic-event name="draft_2_error">
      <label>draft#2.error</label>
      <attributes>
        <attribute name="description" value="defect in draft#2"/>
      </attributes>
      <parameter name="draft_error_2"/>
    </define-basic-event>
    <define-basic-event name="review_2_missed">
      <label>review#2.missed</label>
      <attributes>
        <attribute name="description" value="review#2 misses wrong work"/>
      </attributes>
      <sub>
        <float value="1.0"/>
        <parameter name="review_detect"/>
      </sub>
    </define-basic-event>
    <define-basic-event name="review_2_false_alarm">
      <label>review#2.false_alarm</label>
      <attributes>
        <attribute name="description" value="false alarm at review#2"/>
      </attributes>
      <parameter name="review_false_alarm"/>
    </define-basic-event>
    <define-basic-event name="draft_3_error">
      <label>draft#3.error</label>
      <attributes>
        <attribute name="description" value="defect in draft#3"/>
      </attributes>
      <parameter name="draft_error_2"/>
    </define-basic-event>
    <define-basic-event name="review_3_missed">
      <label>review#3.missed</label>
      <attributes>
        <attribute name="description" value="review#3 misses wrong work"/>
      </attributes>
      <sub>
        <float value="1.0"/>
        <parameter name="review_detect"/>
      </sub>
    </define-basic-event>
    <define-parameter name="draft_error_1">
      <label>draft.error[1]</label>
      <min>
        <float value="1.0"/>
        <beta-deviate>
          <float value="20.0"/>
          <float value="80.0"/>
        </beta-deviate>
      </min>
    </define-parameter>
    <define-parameter name="draft_error_2">
      <label>draft.error[2]</label>
      <min>
        <float value="1.0"/>
        <beta-deviate>
          <float value="12.0"/>
          <float value="18.0"/>
        </beta-deviate>
      </min>
    </define-parameter>
    <define-parameter name="review_detect">
      <label>review.detect</label>
      <min>
        <float value="1.0"/>
        <beta-deviate>
          <float value="41.48897293945623"/>
          <float value="5.42574539710343"/>
        </beta-deviate>
      </min>
    </define-parameter>
    <define-parameter name="review_false_alarm">
      <label>review.false_alarm</label>
      <float value="0.03"/>
    </define-parameter>
  </model-data>
</opsa-mef>
