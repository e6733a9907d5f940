# The models are the same in every build, so those with sanitizers leave them out.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()
find_program(FIBERIO_SPIN spin)

# The model must be sound, and broken by each of the omissions that follow it.
function(check_model model)
  set(check ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml)
  add_test(NAME models/${model}_is_sound COMMAND ${check})
  set_tests_properties(models/${model}_is_sound PROPERTIES PASS_REGULAR_EXPRESSION "verdict: sound")
  foreach(omission IN LISTS ARGN)
    string(TOLOWER models/${model}_breaks_${omission} test)
    add_test(NAME ${test} COMMAND ${check} ${omission})
    set_tests_properties(${test} PROPERTIES PASS_REGULAR_EXPRESSION "verdict: broken")
  endforeach()
endfunction()

if(FIBERIO_SPIN)
  check_model(sleep_and_tickle WITHOUT_THE_LAST_LOOK WITHOUT_THE_QUESTION)
  check_model(close_against_wait
    WITHOUT_THE_GENERATION_CHECK WITHOUT_THE_LOOK_FOR_A_CLOSE WITHOUT_THE_EDGE_COUNT
    WITHOUT_THE_LOOK_FOR_A_SUCCESSOR)
  check_model(taking_turns WITHOUT_THE_PASS_AFTER_SUCCESS WITHOUT_THE_PASS_AFTER_INTERRUPTION)
  check_model(standing_in WITHOUT_THE_NEXT_TICK WITHOUT_THE_OWED_TICKLE)
  check_model(shared_timer
    WITHOUT_THE_TICKLE WITHOUT_THE_SHARERS_DEADLINE WITHOUT_THE_LOOK_FOR_A_SPENT_EXPIRY)
else()
  message(WARNING "Spin is not installed, so the protocols' models will not be checked")
endif()
