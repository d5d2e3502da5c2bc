<fmiModelDescription fmiVersion="2.0" modelName="bouncer" guid="1" numberOfEventIndicators="1">
  <{interface} modelIdentifier="bouncer" canBeInstantiatedOnlyOncePerProcess="{single}"/>
  <TypeDefinitions>
    <SimpleType name="Mode"><Enumeration><Item name="a" value="2"/><Item name="b" value="5"/><Item name="c" value="9"/></Enumeration></SimpleType>
    <SimpleType name="Push"><Real unit="N" min="-2" max="2"/></SimpleType>
  </TypeDefinitions>
  <DefaultExperiment stopTime="2" stepSize="0.1" tolerance="1e-8"/>
  <ModelVariables>
    <ScalarVariable name="push" valueReference="0" causality="input"><Real declaredType="Push" start="0"/></ScalarVariable>
    <ScalarVariable name="height" valueReference="1" causality="output" initial="exact"><Real unit="m" start="1"/></ScalarVariable>
    <ScalarVariable name="speed" valueReference="2" causality="output" initial="exact"><Real start="0"/></ScalarVariable>
    <ScalarVariable name="gravity" valueReference="3" causality="parameter" variability="fixed"><Real start="9.81"/></ScalarVariable>
    <ScalarVariable name="fail_at" valueReference="4" causality="parameter" variability="fixed"><Real start="1e9"/></ScalarVariable>
    <ScalarVariable name="end_at" valueReference="5" causality="parameter" variability="fixed"><Real start="1e9"/></ScalarVariable>
    <ScalarVariable name="single" valueReference="6" causality="parameter" variability="fixed"><Boolean start="false"/></ScalarVariable>
    <ScalarVariable name="gear" valueReference="7" causality="input" variability="discrete"><Integer start="1" min="1" max="3"/></ScalarVariable>
    <ScalarVariable name="boost" valueReference="8" causality="input" variability="discrete"><Boolean start="false"/></ScalarVariable>
    <ScalarVariable name="mode" valueReference="9" causality="input" variability="discrete"><Enumeration declaredType="Mode" start="2"/></ScalarVariable>
    <ScalarVariable name="bounces" valueReference="10" causality="output" variability="discrete"><Integer/></ScalarVariable>
    <ScalarVariable name="der(height)" valueReference="2"><Real derivative="2"/></ScalarVariable>
    <ScalarVariable name="der(speed)" valueReference="11"><Real derivative="3"/></ScalarVariable>
  </ModelVariables>
  <ModelStructure>
    <Outputs><Unknown index="2"/><Unknown index="3"/><Unknown index="11"/></Outputs>
    <Derivatives><Unknown index="12"/><Unknown index="13"/></Derivatives>
  </ModelStructure>
</fmiModelDescription>
